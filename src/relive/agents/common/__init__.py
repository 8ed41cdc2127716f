"""What the algorithms share. `relive.agents` exports the parts that a new one is built from."""
