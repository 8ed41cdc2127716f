"""`agent.name: auto`: probes an env, and chooses the settings that the user left open."""
