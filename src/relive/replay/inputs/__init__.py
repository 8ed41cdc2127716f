"""Checks what callers pass in, and brings it to the form that the kernels take."""
