"""Encoders, heads, distributions and their fused CPU twins. Internal: agents are built from these."""
