"""Games made with Godot and its RL Agents plugin, as the env `godot`."""
