"""Many envs as one vector env, and what its `info` says."""
