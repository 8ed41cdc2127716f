"""The parent's handle on a worker that holds envs."""

import warnings
from contextlib import closing
from typing import Any

import gymnasium as gym

from relive.core.nested import Nested
from relive.envs.vector.group import Stepped
from relive.envs.workers.shared import SharedBlock
from relive.envs.workers.worker import Worker
from relive.envs.workers.worker_main import EnvHost


class EnvWorker(Worker):
    """Each has a block of its own, so a worker that was given up on cannot write into its successor's."""

    def __init__(self) -> None:
        self._block = SharedBlock()
        self._shared: tuple[Nested, Nested] | None = None
        super().__init__(EnvHost(self._block))

    def share_observations(self, space: gym.Space[Any], count: int, timeout: float) -> None:
        """Have the observations of its `count` envs come through shared memory, if there is enough."""
        try:
            shared = self._block.batches(space, count)
        except OSError as error:
            problem = f"There is no shared memory for the workers' observations ({error})."
            warnings.warn(f"{problem} They go through pipes, which is slower.", RuntimeWarning, stacklevel=1)
            return
        self.ask("share", count, timeout=timeout)
        self.reply()
        self._shared = shared

    def stepped(self) -> Stepped:
        """Wait for the reply to a step. The next step overwrites its observations."""
        obs, next_obs, rewards, infos, endings = self.reply()
        if self._shared is not None:
            obs = self._shared[0]
            next_obs = self._shared[1] if endings else obs
        return Stepped(obs, next_obs, rewards, infos, endings)

    def wait_for_exit(self, deadline: float) -> None:
        with closing(self._block):
            super().wait_for_exit(deadline)
