"""Envs and games in Ray actors."""
