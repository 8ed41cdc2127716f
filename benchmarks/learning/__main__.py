"""`python -m benchmarks.learning` trains the presets."""

from benchmarks.learning.presets import main

main()
