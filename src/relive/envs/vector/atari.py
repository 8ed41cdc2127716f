"""ale-py's vector env, with whole scores and true endings."""

from importlib.metadata import version
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from relive.core.nested import Array, Nested
from relive.envs.vector.infos import GAME_REWARD, Info, snapshot

ONE_LIFE_OPTIONS = ("episodic_life", "life_loss_info")
"""Arguments that end an episode when a life is lost. They help training, but a score is that of a whole game."""


def is_atari(spec: EnvSpec) -> bool:
    return str(spec.vector_entry_point).startswith("ale_py.")


def ale_arguments(kwargs: Info) -> Info:
    """Return the arguments for ale-py itself, without what `AtariOptions` does in its place."""
    own: Info = {"reward_clipping": False, "life_loss_info": False}
    if tuple(int(part) for part in version("ale-py").split(".")[:3] if part.isdigit()) >= (0, 12, 1):
        # Its own same-step reset loses the last info. Older versions cannot reset one env on request.
        own["autoreset_mode"] = AutoresetMode.NEXT_STEP
    return kwargs | own


class AtariOptions(VectorWrapper):
    """Applies ale-py's options to a same-step env. Its own would lose the score, and the frame of a lost life."""

    def __init__(self, envs: VectorEnv[Any, Any, Any], kwargs: Info) -> None:
        super().__init__(envs)
        self._clips = bool(kwargs.get("reward_clipping"))
        self._ends_at_lost_life = bool(kwargs.get("life_loss_info"))
        self._lives = np.zeros(self.num_envs, np.int32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._lives = info["lives"].copy()
        return obs, info | {GAME_REWARD: np.zeros(self.num_envs)} if self._clips else info

    def step(self, actions: Nested) -> tuple[Nested, Array, Array, Array, Info]:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        if "final_obs" in info:
            info.setdefault("final_info", {})  # Better nothing than the next game's numbers.
        if self._ends_at_lost_life:
            lost = (info["lives"] < self._lives) & ~(terminated | truncated)
            self._lives = info["lives"].copy()
            if lost.any():
                terminated = terminated | lost
                info = self._with_endings(obs, info, lost, terminated | truncated)
        if self._clips:
            info.get("final_info", {})[GAME_REWARD] = info[GAME_REWARD] = reward
            reward = reward.clip(-1, 1)
        return obs, reward, terminated, truncated, info

    def _with_endings(self, obs: Array, info: Info, lost: Array, ended: Array) -> Info:
        """The game goes on where a life was `lost` [N], so that episode's last frame is the next one's first."""
        final_obs = info.get("final_obs", np.empty(self.num_envs, object))
        for row in np.flatnonzero(lost):
            final_obs[row] = obs[row].copy()
        final_info = info["final_info"] if "final_info" in info else snapshot(info)
        return info | {"final_obs": final_obs, "_final_obs": ended, "final_info": final_info, "_final_info": ended}
