"""Envs whose rules are plain Python that Numba compiles. Numba is imported when the first of them runs."""

from relive.envs.compiled.env import CompiledEnv
from relive.envs.compiled.game import CompiledGame
from relive.envs.compiled.vector import CompiledVectorEnv, RolloutInterface, vector_entry_point

__all__ = ["CompiledEnv", "CompiledGame", "CompiledVectorEnv", "RolloutInterface", "vector_entry_point"]
