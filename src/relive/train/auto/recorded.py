"""The rules for `bc` and `iql`. Recorded steps take the place of a probe."""

from typing import Any

import numpy as np
from gymnasium import Space

from relive.config.schema import Config
from relive.core import nested
from relive.core.steps import Steps
from relive.envs.workers.cost import StepCost
from relive.replay.storage.episode_table import EpisodeTable
from relive.spaces.codec import ActionCodec
from relive.train.auto.choices import Choices
from relive.train.auto.inputs import choose_inputs
from relive.train.auto.observations import Observations
from relive.train.auto.probe import Play, Probe
from relive.train.auto.sizes import schedule

LEARNS_FROM_DATA = ("bc", "iql")
_MOST_STEPS = 20_000
_MOST_BYTES = 2**26
_STRETCHES = 10
_LOOKS_IN_AN_EPISODE, _LONGEST_LOOK = 20, 10
_VALUE_SIZE = 3.0


def choose_for_data(
    config: Config, episodes: EpisodeTable, spaces: tuple[Space[Any], Space[Any]], choices: Choices
) -> None:
    codec = ActionCodec(spaces[1], config.agent.action_range)
    probe = Probe(*spaces, _as_play(episodes), None, False, StepCost(0.0, 0.0, 0), False, "alone")
    choose_inputs(config.agent.name, Observations(probe, codec, config.agent.channels), choices)
    if not codec.is_bounded:
        centre, radius, _, _ = codec.scaling
        if largest := float(f"{np.abs(centre + radius * codec.controls(episodes.actions)).max():.3g}"):
            choices.choose("this range covers the recorded actions", {"agent.action_range": [-largest, largest]})
    if config.agent.name == "iql":
        _choose_for_iql(config, episodes, choices)


def _choose_for_iql(config: Config, episodes: EpisodeTable, choices: Choices) -> None:
    rate = schedule(1e-3, 5e-5, config.total_steps)
    choices.choose("high at first to learn fast, then low to converge", {"agent.learning_rate": rate})
    lengths = episodes.lengths
    n_step = int(np.clip(lengths.mean() / _LOOKS_IN_AN_EPISODE, 1, _LONGEST_LOOK))
    if config.replay["buffer_name"] in ("ReplayBuffer", "PrioritizedReplayBuffer"):
        reason = f"episodes last about {lengths.mean():,.0f} steps, and n-step returns propagate rewards faster"
        choices.choose(reason, {"replay.n_step": n_step})
    # What an episode earns within the discount's horizon.
    values = episodes.returns / np.maximum(lengths * (1 - config.agent.gamma), 1)
    size = float(np.sqrt(np.mean(values**2)))
    if size and not choices.is_given("agent.reward_clip", "agent.normalize_rewards", "replay.reward_scale"):
        settings = {"agent.reward_scale": float(f"{_VALUE_SIZE / size:.2g}"), "agent.normalize_rewards": False}
        choices.choose(f"a typical value is {size:.2g}, and networks learn small values faster", settings)


def _as_play(episodes: EpisodeTable) -> Play:
    """Return a few stretches of steps from all over the data."""
    row_bytes = sum(leaf[:1].nbytes for _, leaf in nested.named_leaves(episodes.states, ""))
    total = len(episodes.rewards)
    length = max(min(_MOST_STEPS, _MOST_BYTES // max(row_bytes, 1)) // _STRETCHES, 1)
    starts = np.linspace(0, max(total - length, 0), _STRETCHES).astype(np.int64)
    rows = np.unique(np.minimum(starts[:, None] + np.arange(length), total - 1))
    part = episodes.take(rows)
    obs, next_obs = (nested.take(part.states, each) for each in (part.obs_rows, part.next_rows))
    is_cut = (part.is_last | (np.diff(rows, append=-1) != 1)) & ~part.terminated
    steps = Steps(obs, part.actions, part.rewards, next_obs, part.terminated, is_cut, np.zeros(len(rows), np.int64))
    return Play(steps, [], [], 0.0)
