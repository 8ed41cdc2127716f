"""Stored episodes as a source. It yields no steps: each turn of the loop is one update."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from relive.agents import BaseAgent
from relive.agents.common.buffers import build_buffer
from relive.agents.common.off_policy import OffPolicyAgent, OffPolicyConfig
from relive.agents.dqn import DQNConfig
from relive.agents.recurrent_dqn import RecurrentDQNConfig
from relive.agents.sac_belief_seq import STORED_MEMORY
from relive.config.schema import Config
from relive.core import nested
from relive.core.errors import InputError
from relive.core.schedules import Schedule
from relive.core.steps import Block
from relive.replay import EpisodicReplayBuffer, get_buffer_class
from relive.replay.buffers.weighted import WeightedBuffer
from relive.replay.inputs.arguments import LARGEST_COUNT
from relive.replay.registry import buffer_arguments
from relive.replay.storage.episode_table import EpisodeTable
from relive.spaces.masks import ACTION_MASK
from relive.spaces.specs import from_spec
from relive.train.learner import Learner
from relive.train.pacing import OfflinePacer, Pacer
from relive.train.sources.data_godot import guess_heads, split_into_heads
from relive.train.sources.data_sets import holds_godot_demos, read_data_set
from relive.train.sources.data_spaces import action_space_of, fitted_episodes, observation_space_of
from relive.train.sources.envs import Envs
from relive.train.sources.protocol import BlockSource, Resumed, SourceInfo

_ROWS_AT_ONCE = 4_096
_NO_STEPS = Block.none()


class OfflineSource(BlockSource):
    def __init__(self, config: Config, envs: Envs) -> None:
        assert config.offline is not None
        if not isinstance(config.agent, OffPolicyConfig):
            raise InputError(
                f"offline: {config.agent.name} learns only from its own steps. Choose an off-policy agent. "
                f"Or clone the data with bc, and let {config.agent.name} go on from that run with --init-from."
            )
        self._settings, self._seed = config.offline, config.train.seed
        episodes, known = read_data_set(self._settings.path, tuple(config.env.info_keys))
        known |= {kind: from_spec(spec, f"offline.spaces.{kind}") for kind, spec in self._settings.spaces.items()}
        if envs.exist and len(known) < 2:
            with closing(envs.for_evaluation(1)) as source:
                if not (isinstance(episodes.states, dict) and ACTION_MASK in episodes.states):
                    source.keep_to(None)
                known = {"observation": source.observation_space, "action": source.action_space} | known
        with self._blaming_data():
            if "observation" not in known:
                known["observation"] = observation_space_of(episodes.states)
            if holds_godot_demos(self._settings.path):
                if "action" not in known:
                    known["action"] = guess_heads(episodes.actions, self._settings.path)
                episodes = replace(episodes, actions=split_into_heads(episodes.actions, known["action"]))
            if "action" not in known:
                known["action"] = action_space_of(
                    episodes.actions, only_choices=isinstance(config.agent, DQNConfig | RecurrentDQNConfig)
                )
            episodes = fitted_episodes(episodes, known["observation"], known["action"])
            # Another network's recurrent state would mean nothing to this one.
            extras = {key: value for key, value in episodes.extras.items() if key != STORED_MEMORY}
            episodes = replace(episodes, extras=extras)
        self.reward_range = float(episodes.rewards.min()), float(episodes.rewards.max())
        self.episodes, self._held_out = _split(episodes, self._settings.holdout, self._seed)
        """Those that are trained on, until `prepare` has moved them into the buffer."""
        self._beta: Schedule | None = None
        self.spaces = known["observation"], known["action"]
        self.fit_to(config)

    def fit_to(self, config: Config) -> None:
        """Give the config's buffer room for all of the data, and let learning start at once."""
        changes = {"replay": _sized(config.replay, self.episodes), "learning_starts": 0}
        self.info = SourceInfo({"": self.spaces}, "", changes)

    def prepare(self, agents: Mapping[str, BaseAgent]) -> Pacer:
        (agent,) = agents.values()
        assert isinstance(agent, OffPolicyAgent)
        self._agent = agent
        with self._blaming_data():
            self.episodes.add_to(agent.buffer)
        if isinstance(agent.buffer, WeightedBuffer):
            # The buffer's own schedule counts added steps, and here none are added.
            self._beta = Schedule(start=agent.buffer.beta0, end=1, steps=max(agent.buffer.beta_steps, 1))
            agent.buffer.beta_steps = LARGEST_COUNT
        imitates = getattr(agent.config, "imitation_weight", 0)
        learns_from_reward = agent.reads_rewards and agent.reads is not EpisodicReplayBuffer and not imitates
        if learns_from_reward and not self.episodes.rewards.any():
            warnings.warn(f"{self._settings.path} holds no reward other than 0.", stacklevel=2)
        if agent.config.learns_observation_statistics:
            rows = np.append(self.episodes.obs_rows, self.episodes.next_rows[self.episodes.is_last])
            for begin in range(0, len(rows), _ROWS_AT_ONCE):
                agent.add_to_normalizer(nested.take(self.episodes.states, rows[begin : begin + _ROWS_AT_ONCE]))
        if len(self._held_out.rewards):
            buffer = build_buffer(_sized(agent.config.replay, self._held_out), agent.config, self._seed)
            self._held_out.add_to(buffer)
            agent.hold_out(buffer)
        del self.episodes, self._held_out
        return OfflinePacer()

    def start(self, learner: Learner, resumed: Resumed | None) -> None:
        """The data was read again, so there is nothing to take up."""

    @torch.no_grad()
    def measure(self) -> dict[str, float]:
        agent = self._agent
        # With noise of its own, so that how often this is measured does not change the run.
        rng, agent.rng = agent.rng, np.random.default_rng(self._seed)
        try:
            return agent.held_out_metrics()
        finally:
            agent.rng = rng

    def collect(self, learner: Learner, wanted: int) -> Block:
        """There is nothing to step, but an update is about to happen, and schedules follow those."""
        if self._beta is not None:
            self._agent.buffer.beta0 = self._agent.now(self._beta)
        self._agent.env_steps += 1
        return _NO_STEPS

    def state_dict(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        """No file stays open."""

    @contextmanager
    def _blaming_data(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError) as error:
            raise InputError(f"offline.path: {self._settings.path}: {error}") from None


def _split(episodes: EpisodeTable, share: float, seed: int) -> tuple[EpisodeTable, EpisodeTable]:
    """Hold out whole episodes, since neighbouring steps give each other away. Of a single one, its end."""
    lengths, steps = episodes.lengths, len(episodes.rewards)
    if len(lengths) == 1 and share and steps > 1:
        cut = min(max(round(steps * (1 - share)), 1), steps - 1)
        return episodes.take(slice(cut)), episodes.take(slice(cut, None))
    count = min(max(round(len(lengths) * share), share > 0), len(lengths) - 1)
    is_held_out = np.repeat(np.random.default_rng(seed).permutation(len(lengths)) < count, lengths)
    return episodes.take(~is_held_out), episodes.take(is_held_out)


def _sized(section: dict[str, Any], episodes: EpisodeTable) -> dict[str, Any]:
    lengths = episodes.lengths
    accepted = buffer_arguments(get_buffer_class(section["buffer_name"]))
    if "recent_capacity" in accepted:
        return section | {"recent_capacity": len(lengths), "max_episode_length": int(lengths.max())}
    kept = {key: value for key, value in section.items() if not key.startswith("max_episode")}
    return kept | {"capacity": int(lengths.sum())} if "capacity" in accepted else section
