"""PettingZoo games, their tables and scripted players."""
