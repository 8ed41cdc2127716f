"""What the rules go by: the kind of task that the probe showed, and what the budget affords."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relive.config.schema import Config
from relive.core.cores import usable_cores
from relive.spaces.codec import ActionCodec
from relive.train.auto.memory import gain_from_the_past
from relive.train.auto.observations import Observations
from relive.train.auto.probe import Probe

MOST_SLOW_ENVS = 8
_ASSUMED_STEP_SECONDS = 100e-6
_COMPILED_STEP_SECONDS = 1e-6
_STORING_SECONDS = 12e-6
_SLOW_STEP_SECONDS = 1e-3
_GAIN_THAT_NEEDS_MEMORY = 0.25
_MULTIPLICATIONS_A_SECOND = 25e9


@dataclass
class Task:
    probe: Probe
    codec: ActionCodec
    seen: Observations
    seconds: float | None
    """The budget in time. Without one no rule reads a clock, so that a seed always gives the same settings."""
    most_steps: float
    has_action_range: bool
    starts_from_clone: bool = False

    @property
    def env_seconds(self) -> float:
        """The time that one step of one env takes."""
        if self.probe.is_compiled:
            return _COMPILED_STEP_SECONDS
        cost = self.probe.cost
        return _ASSUMED_STEP_SECONDS if self.seconds is None else cost.busy_seconds + cost.waiting_seconds

    @property
    def is_slow(self) -> bool:
        """Whether the envs are worth a process each."""
        return self.env_seconds > _SLOW_STEP_SECONDS

    @property
    def step_seconds(self) -> float:
        """The time that collecting one step will take, with slow envs running side by side."""
        if self.is_slow and not self.probe.godot_agents:
            return max(self.env_seconds / MOST_SLOW_ENVS, self.probe.cost.busy_seconds / usable_cores())
        return self.env_seconds + (0 if self.probe.is_compiled else _STORING_SECONDS)

    def steps_at(self, learning_seconds: float) -> int:
        """Return the steps that the budget holds, if learning takes this long for each."""
        timed = np.inf if self.seconds is None else 0.9 * self.seconds / (self.step_seconds + learning_seconds)
        return max(1, int(min(timed, self.most_steps)))

    @property
    def is_sparse(self) -> bool:
        """Whether plain random play showed next to nothing to learn from."""
        return self.probe.held is not None

    @cached_property
    def gain_from_the_past(self) -> float:
        """0 where it cannot be told: a probe holds too few steps to learn all the rules of a board or an image from."""
        probe = self.probe
        if self.seen.has_board_or_image:
            return self.seen.pieces.gain_from_the_past
        return gain_from_the_past(probe.jitter, probe.observation_space, self.codec)

    @property
    def hides_state(self) -> bool:
        return self.gain_from_the_past > _GAIN_THAT_NEEDS_MEMORY

    @property
    def needs_memory(self) -> bool:
        """Whether to give the policy a memory. Godot's plugin could not run it, and a clone has no weights for it."""
        return not self.starts_from_clone and self.hides_state and not self.probe.godot_agents

    @cached_property
    def reward_size(self) -> float:
        """The root mean square of the rewards that are not 0, or 0 if there were none."""
        reward = np.concatenate([play.steps.reward for play in self.probe.plays]).astype(float)
        return float(np.sqrt(np.mean(reward[reward != 0] ** 2))) if reward.any() else 0.0


def task_from(probe: Probe, config: Config) -> Task:
    settings = config.train
    codec = ActionCodec(probe.action_space, config.agent.action_range)
    seen = Observations(probe, codec, config.agent.channels)
    return Task(probe, codec, seen, settings.max_seconds, most_steps_of(config), config.agent.action_range is not None)


def most_steps_of(config: Config) -> float:
    return config.train.total_timesteps if config.train.step_limit else np.inf


def pass_seconds(multiplications: float) -> float:
    """Return about how long so many multiplications take one core."""
    return multiplications / _MULTIPLICATIONS_A_SECOND
