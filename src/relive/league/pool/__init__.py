"""The opponents that a learner meets in training."""
