"""Small tasks with known answers. Each has one compiled step, which serves its plain and its vector env."""
