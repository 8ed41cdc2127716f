"""Gymnasium spaces, and the batches of arrays that belong to them. Imports neither torch nor Numba."""
