"""Kills, signals and faulty inputs, and what survives them."""
