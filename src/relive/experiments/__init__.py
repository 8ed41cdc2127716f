"""Many runs at once, on this machine or on a Ray cluster: seeds, and the trials of a search over settings."""
