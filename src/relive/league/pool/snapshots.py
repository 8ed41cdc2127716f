"""The frozen policies of a run: files in its folder, and a bounded cache."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relive.agents import BaseAgent
from relive.agents.common.remote_actor import frozen_weights
from relive.config.schema import Config
from relive.runs.policies import read_policy, side_of, write_policy


def snapshot_files(folder: Path) -> dict[int, Path]:
    """Return them by number, oldest first. Number 0 is the untrained policy."""
    return dict(sorted((int(file.stem), file) for file in folder.glob("*.safetensors") if file.stem.isdecimal()))


def snapshot_name(index: int) -> str:
    return f"{index:04d}"


class Snapshots:
    def __init__(self, folder: Path, cache_size: int) -> None:
        self._folder, self._cache_size = folder, cache_size
        self._cache: dict[int, dict[str, Any]] = {}
        self.reads = 0

    def drop_from(self, first: int) -> None:
        """Those belong to work that was lost."""
        for index, file in snapshot_files(self._folder).items():
            if index >= first:
                file.unlink()

    def freeze(self, index: int, agents: Mapping[str, BaseAgent], config: Config, env_steps: int) -> None:
        write_policy(self._file(index), agents, config, env_steps)
        self._keep(index, {side: frozen_weights(agent, finished=True) for side, agent in agents.items()})

    def weights(self, indices: list[int], side: str) -> list[Any]:
        # Those that are cached go first, so that reading the others cannot push them out.
        for index in sorted(indices, key=lambda index: index not in self._cache):
            self._keep(index, self._cache.pop(index) if index in self._cache else self._read(index))
        return [self._cache[index][side] for index in indices]

    def _read(self, index: int) -> dict[str, Any]:
        self.reads += 1
        stored = read_policy(self._file(index))
        return {side: side_of(stored, side)["weights"] for side in stored.get("sides", [""])}

    def _keep(self, index: int, weights: dict[str, Any]) -> None:
        self._cache[index] = weights
        if len(self._cache) > self._cache_size:
            del self._cache[next(iter(self._cache))]

    def _file(self, index: int) -> Path:
        return self._folder / f"{snapshot_name(index)}.safetensors"
