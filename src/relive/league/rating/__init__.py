"""Tournaments, ratings and games against a script."""
