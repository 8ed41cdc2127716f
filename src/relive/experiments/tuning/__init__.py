"""`relive tune`: a search over settings, with Optuna."""
