"""How fast steps come from envs, a league, a server and Ray."""
