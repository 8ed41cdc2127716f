"""Chooses how to train on a game. The rules read random play and the budget, and never a game's name."""
