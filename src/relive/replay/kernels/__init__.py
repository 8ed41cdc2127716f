"""The compiled parts of the store. They trust their arguments: the Python wrappers validate."""
