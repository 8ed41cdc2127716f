"""Self-play with tree search, for turn-based games of perfect information."""
