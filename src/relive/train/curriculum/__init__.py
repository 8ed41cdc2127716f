"""Stages that change the env's arguments during a run."""
