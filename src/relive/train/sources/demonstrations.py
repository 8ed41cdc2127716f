"""Reads the `demonstrations` of a config, and gives them to the run's agents."""

import warnings
from collections.abc import Iterable
from dataclasses import replace

from relive.agents import BaseAgent, OffPolicyAgent
from relive.agents.common.demonstrations import Demonstrations
from relive.config.sections import DemonstrationsConfig
from relive.core.errors import InputError
from relive.replay import ReplayBuffer
from relive.train.sources.data_godot import split_into_heads
from relive.train.sources.data_sets import holds_godot_demos, read_data_set
from relive.train.sources.data_spaces import ADVICE, fitted_episodes

_WAY_ON = "Name the recordings in demonstrations.path, or go without them by setting demonstrations.share to 0."


def add_demonstrations(settings: DemonstrationsConfig | None, agents: Iterable[BaseAgent]) -> None:
    if settings is None or not settings.share:
        return
    if settings.path is None:
        raise InputError(f"demonstrations.path is not set. {_WAY_ON}")
    for agent in agents:
        if agent.needs_data:
            raise InputError(f"demonstrations: {agent.config.name} learns from offline.path alone. Leave them out.")
        try:
            episodes, _ = read_data_set(settings.path, ())
            if holds_godot_demos(settings.path):
                episodes = replace(episodes, actions=split_into_heads(episodes.actions, agent.action_space))
            episodes = fitted_episodes(episodes, agent.observation_space, agent.action_space)
        except (ValueError, TypeError) as error:
            cause = str(error).removeprefix("offline.path: ").removesuffix(ADVICE).strip()
            raise InputError(f"demonstrations.path: {settings.path}: {cause} {_WAY_ON}") from None
        episodes = replace(episodes, extras={})
        shown = Demonstrations(agent, episodes, settings.share, settings.imitation_weight, settings.best_share)
        if not (isinstance(agent, OffPolicyAgent) and agent.reads is ReplayBuffer):
            continue
        if not shown.has_rewards:
            warnings.warn(f"{settings.path} holds no rewards, so only its actions are learned from.", stacklevel=2)
            continue
        agent.demonstrations = shown
        if agent.reward_scaler is not None:
            agent.reward_scaler.observe(episodes.rewards)
