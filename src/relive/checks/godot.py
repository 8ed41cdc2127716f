"""The checks of a Godot game. It can neither be copied nor seeded, so they are those that need only random play."""

from contextlib import closing
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from relive.checks.findings import Fact, Finding, Report
from relive.checks.playing import check_play
from relive.checks.statistics import Scaling
from relive.checks.subject import Subject
from relive.checks.supervisor import Clock
from relive.core import nested
from relive.core.nested import Nested
from relive.envs.config import EnvConfig
from relive.envs.create import create_env
from relive.envs.godot.connection import GameError
from relive.envs.godot.settings import GODOT
from relive.envs.vector.infos import RESTARTED

_PLAYING_SHARE = 0.4
"""Of its time, `check_play` leaves the rest to checks that do not apply here."""
GODOT_ADVICE = {
    "time-limit": 'If it is one, set env.kwargs.time_limit to that length, or give {"truncated": true} in get_info.',
    "never-ends": "Set done to true when an episode ends, also at reset_after. Or set env.kwargs.max_episode_steps.",
    "slow": "Raise the Sync node's speed-up, or put more agents in the scene. Or export the game, and launch several.",
    "one-step": "Unless the task is a bandit, look at where the game sets done.",
    "no-reward": "Make sure that get_reward returns the reward. If it is only rare, reward progress too.",
    "running-score": "Make sure that zero_reward clears what get_reward returns.",
    "constant-observation": "Build it in get_obs from the current state.",
    "idle-action": "Unless they are meant to wait, handle them in set_action or lower the head's size.",
}


class FirstAgent(gym.Env[Nested, Nested]):
    """A game's first agent, while the others play at random."""

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        self._envs = envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self.spec = envs.spec
        envs.action_space.seed(0)
        self._obs, _ = envs.reset()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Nested, dict[str, Any]]:
        """The game has begun the next episode by itself."""
        return nested.take(self._obs, 0), {}

    def step(self, action: Nested) -> tuple[Nested, float, bool, bool, dict[str, Any]]:
        actions = self._envs.action_space.sample()
        nested.put(actions, 0, action)
        self._obs, rewards, terminated, truncated, info = self._envs.step(actions)
        if RESTARTED in info:
            return self.step(action)
        obs = nested.take(info.get("final_obs", self._obs), 0)
        return obs, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), {}


def check_godot(config: EnvConfig, scaling: Scaling, seconds: float) -> Report:
    """Wait for the game, and then play it for up to `seconds`."""
    report = Report()
    report.add(Fact("env", GODOT))
    try:
        with closing(create_env(config.model_copy(update={"max_restarts": 0}))) as envs:
            report.add(Fact("agents", f"{envs.num_envs}, of which the first is followed"))
            env = FirstAgent(envs)
            for result in check_play(Subject(lambda rank: env, scaling, Clock(seconds / _PLAYING_SHARE))):
                if isinstance(result, Finding):
                    result = result._replace(advice=GODOT_ADVICE.get(result.check, result.advice))
                report.add(result)
    except GameError as error:
        report.add(Finding("error", "interface", str(error), "Mend that in the game, and check again."))
    return report
