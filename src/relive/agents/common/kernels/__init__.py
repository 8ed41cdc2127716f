"""Loss kernels: each algorithm's gradient, written out. The torch version, in its agent's file, is the definition."""
