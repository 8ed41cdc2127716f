"""Stored episodes as a source. It yields no steps: each turn of the loop is one update."""

import warnings
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from relive.agents import AgentConfig, BaseAgent
from relive.agents.buffers import build_buffer
from relive.agents.off_policy import OffPolicyAgent, OffPolicyConfig
from relive.agents.sac_belief_seq import STORED_MEMORY
from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.core.schedules import Schedule
from relive.envs.layout import layout_of
from relive.envs.space_specs import from_spec
from relive.replay import EpisodicReplayBuffer, get_buffer_class
from relive.replay.arguments import LARGEST_COUNT
from relive.replay.episodes import Episode
from relive.replay.registry import buffer_arguments
from relive.replay.weighted import WeightedBuffer
from relive.train.config import Config
from relive.train.data_sets import read_data_set
from relive.train.run_source import RunSource
from relive.train.sources import Envs

_HELD_OUT_BATCHES = 8


class OfflineSource(RunSource):
    def __init__(self, config: Config, envs: Envs) -> None:
        assert config.offline is not None
        if not isinstance(config.agent, OffPolicyConfig):
            raise InputError(
                f"offline: {config.agent.name} learns only from its own steps. Choose an off-policy agent."
            )
        self._settings, self._seed = config.offline, config.train.seed
        episodes, known = read_data_set(self._settings.path, tuple(config.env.info_keys))
        if not episodes or episodes[0].actions is None:
            raise InputError(f"offline.path: {self._settings.path} holds no steps with actions.")
        known |= {kind: from_spec(spec, f"offline.spaces.{kind}") for kind, spec in self._settings.spaces.items()}
        if envs.exist and len(known) < 2:
            with closing(envs.for_evaluation(1)) as source:
                known = {"observation": source.observation_space, "action": source.action_space} | known
        if "observation" not in known:
            known["observation"] = _inferred(episodes[0].states, is_action=False)
        if "action" not in known:
            known["action"] = _inferred(nested.concatenate([episode.actions for episode in episodes]), is_action=True)
        self.observation_space, self.action_space = known["observation"], known["action"]
        self._training, self._held_out = _split(episodes, self._settings.holdout, self._seed)
        self._held_out_batches: list[Any] = []
        self._beta: Schedule | None = None

    def adapt(self, settings: AgentConfig) -> AgentConfig:
        """Make the buffer large enough for all of the data, and learn from the first update on."""
        return settings.model_copy(update={"replay": _sized(settings.replay, self._training), "learning_starts": 0})

    def prepare(self, agents: Mapping[str, BaseAgent]) -> None:
        (agent,) = agents.values()
        assert isinstance(agent, OffPolicyAgent)
        self._agent = agent
        self._fill(agent.buffer, self._training)
        if isinstance(agent.buffer, WeightedBuffer):
            # The buffer's own schedule counts added steps, and here none are added.
            self._beta = Schedule(start=agent.buffer.beta0, end=1, steps=max(agent.buffer.beta_steps, 1))
            agent.buffer.beta_steps = LARGEST_COUNT
        imitates = getattr(agent.config, "imitation_weight", 0)
        learns_from_reward = agent.reads is not EpisodicReplayBuffer and not imitates
        if learns_from_reward and not any(episode.rewards.any() for episode in self._training):
            warnings.warn(f"{self._settings.path} holds no reward other than 0.", stacklevel=2)
        if agent.config.normalize_observations is True:
            for episode in self._training:
                agent.policy.normalizer.observe(episode.states)
        if self._held_out:
            buffer = build_buffer(_sized(agent.config.replay, self._held_out), agent.config, self._seed)
            self._fill(buffer, self._held_out)
            # Always the same batches, so that the curve shows the agent and not the draw.
            self._held_out_batches = [agent.sample(buffer) for _ in range(_HELD_OUT_BATCHES)]
        self._training = self._held_out = []

    @torch.no_grad()
    def measure(self) -> dict[str, float]:
        agent = self._agent
        # With noise of its own, so that how often this is measured does not change the run.
        rng, agent.rng = agent.rng, np.random.default_rng(self._seed)
        try:
            losses = [float(agent.held_out_loss(batch)) for batch in self._held_out_batches]
        finally:
            agent.rng = rng
        return {"holdout_loss": sum(losses) / len(losses)} if losses else {}

    def collect(self, choose_actions: Any) -> None:
        """There is nothing to step, but an update is about to happen."""
        if self._beta is not None:
            self._agent.buffer.beta0 = self._agent.now(self._beta)

    def _fill(self, buffer: Any, episodes: list[Episode]) -> None:
        observations, codec = layout_of(self.observation_space, "obs"), self._agent.policy.codec
        for number, episode in enumerate(episodes):
            # Another network's recurrent state would mean nothing to this one.
            extras = {key: value for key, value in episode.extras.items() if key != STORED_MEMORY}
            try:
                states = observations.checked(episode.states, len(episode.rewards) + 1)
                taken = codec.checked(episode.actions, len(episode.rewards), "actions")
                for name, leaf in nested.named_leaves({"obs": states, "actions": taken}, "data"):
                    if not np.isfinite(leaf).all():
                        raise ValueError(f"{name} is not finite")
                buffer.add_episode(states, taken, episode.rewards, extras, terminated=episode.terminated)
            except (ValueError, TypeError) as error:
                raise InputError(f"offline.path: episode {number} of {self._settings.path}: {error}") from None


def _split(episodes: list[Episode], share: float, seed: int) -> tuple[list[Episode], list[Episode]]:
    """Hold out whole episodes, since neighbouring steps give each other away. Of a single one, its end."""
    if len(episodes) == 1 and share and (steps := len(episodes[0].rewards)) > 1:
        states, *rest, terminated = episodes[0]
        cut = min(max(round(steps * (1 - share)), 1), steps - 1)
        first = Episode._make([nested.take(states, slice(cut + 1)), *nested.take(tuple(rest), slice(cut)), False])
        return [first], [Episode._make([*nested.take((states, *rest), slice(cut, None)), terminated])]
    count = min(max(round(len(episodes) * share), share > 0), len(episodes) - 1)
    is_held_out = np.random.default_rng(seed).permutation(len(episodes)) < count
    return (
        [episode for episode, held in zip(episodes, is_held_out, strict=True) if not held],
        [episode for episode, held in zip(episodes, is_held_out, strict=True) if held],
    )


def _sized(section: dict[str, Any], episodes: list[Episode]) -> dict[str, Any]:
    lengths = [len(episode.rewards) for episode in episodes]
    accepted = buffer_arguments(get_buffer_class(section["buffer_name"]))
    if "recent_capacity" in accepted:
        return section | {"recent_capacity": len(lengths), "max_episode_length": max(lengths)}
    kept = {key: value for key, value in section.items() if not key.startswith("max_episode")}
    return kept | {"capacity": sum(lengths)} if "capacity" in accepted else section


def _inferred(data: Nested, *, is_action: bool) -> Any:
    """Actions get the range that the data shows."""
    if isinstance(data, dict):
        return spaces.Dict({key: _inferred(part, is_action=is_action) for key, part in data.items()})
    if isinstance(data, tuple):
        return spaces.Tuple(_inferred(part, is_action=is_action) for part in data)
    array: Array = data
    if not is_action:
        bounds = (0, 255, array.shape[1:], np.uint8) if array.dtype == np.uint8 else (-np.inf, np.inf, array.shape[1:])
        return spaces.Box(*bounds)
    if array.dtype.kind == "f":
        return spaces.Box(np.array(array.min(0), np.float32), np.array(array.max(0), np.float32))
    start = np.minimum(array.min(0).astype(np.int64), 0)
    sizes = array.max(0) + 1 - start
    return spaces.Discrete(sizes, start=start) if array.ndim == 1 else spaces.MultiDiscrete(sizes, start=start)
