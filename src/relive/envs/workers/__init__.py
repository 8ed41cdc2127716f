"""Envs in other processes, and the decision to put them there."""
