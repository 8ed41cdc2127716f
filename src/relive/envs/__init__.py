"""Environments as a source of true transitions. Imports neither torch nor Numba."""

from relive.envs.compiled import CompiledEnv, CompiledGame
from relive.envs.config import EnvConfig
from relive.envs.create import create_env
from relive.envs.making.registration import register_bundled
from relive.envs.record import RecordReplay
from relive.envs.source import VectorSource

register_bundled()

__all__ = ["CompiledEnv", "CompiledGame", "EnvConfig", "RecordReplay", "VectorSource", "create_env"]
