"""Where steps lie in memory, and how they come out again as episodes."""
