"""Checks of whether an env is fit to train on. Imports no torch."""
