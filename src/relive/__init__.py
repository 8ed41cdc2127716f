"""A fast, careful experience store and one trainer for reinforcement learning."""
