"""Small tasks with known answers, and twins of Gymnasium's classic ones. Each is a `CompiledEnv`."""
