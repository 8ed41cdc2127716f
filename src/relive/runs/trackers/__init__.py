"""Experiment trackers: Weights & Biases and MLflow.

Each tracker has a process of its own, which follows `metrics.jsonl`. So training never waits for a tracker, survives
whatever happens to it, and shares no state with a tracker run that the user's own program has open.
"""
