"""Measures relive beside other libraries. Run `python -m benchmarks --help` from the repository root."""
