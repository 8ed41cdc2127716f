"""The buffer classes. Each is a store, a selector and a reader."""
