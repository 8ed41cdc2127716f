"""Builds the agent that a config and a source call for, and gives it the right hardware."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from gymnasium.spaces import Dict, Tuple
from threadpoolctl import threadpool_limits

from relive.agents import BaseAgent, get_policy_class
from relive.agents.common.registry import agents_for
from relive.config.schema import Config
from relive.core.cores import usable_cores
from relive.core.errors import InputError
from relive.nets.fused.modules import WORK_FOR_A_THREAD
from relive.runs.policies import spaces_of
from relive.spaces.leaves import is_image, leaf_spaces
from relive.train.goal_functions import with_goal_functions
from relive.train.sources.envs import Envs
from relive.train.sources.protocol import SourceInfo

_WIDE_LAYER = 512


def build_agents(
    config: Config, source: SourceInfo, envs: Envs, earlier: dict[str, Any] | None = None
) -> dict[str, BaseAgent]:
    """Return an agent for each of the source's sides. `earlier` is the policy file whose weights they will take."""
    agents = {}
    for number, (side, spaces) in enumerate(source.spaces.items()):
        stored = None if earlier is None else earlier.get("sides", {side: earlier}).get(side)
        if stored is not None:
            observations, actions = map(_in_order_of, spaces_of(stored), spaces)
            spaces = observations, actions
        agents[side] = _build_agent(config, source, envs, spaces, config.train.seed + (number << 32))
    return agents


def _in_order_of(model: Any, space: Any) -> Any:
    """Return `space` with the keys of each Dict in the order of `model`, so that weights meet the parts they know."""
    if isinstance(model, Dict) and isinstance(space, Dict) and set(model) == set(space):
        return Dict([(key, _in_order_of(part, space[key])) for key, part in model.items()])
    if isinstance(model, Tuple) and isinstance(space, Tuple) and len(model) == len(space):
        return Tuple(map(_in_order_of, model, space))
    return space


def _build_agent(config: Config, source: SourceInfo, envs: Envs, spaces: tuple[Any, Any], seed: int) -> BaseAgent:
    cls = get_policy_class(config.agent.name)
    if reason := cls.unsupported(*spaces):
        others = agents_for(*spaces)
        advice = f"Choose from: {', '.join(others)}." if others else "No agent here can."
        raise InputError(f"The agent {config.agent.name} {reason}. {advice}")
    changes = {"replay": config.replay} | source.agent_changes
    changes["replay"] = with_goal_functions(dict(changes["replay"]), envs)
    settings = config.agent.model_copy(update=changes)
    torch.manual_seed(seed)
    agent = cls(*spaces, settings, seed=seed, device=choose_device(config, spaces[0]))
    agent.gradient_steps = config.train.gradient_steps
    return agent


def choose_device(config: Config, observation_space: Any) -> torch.device:
    name = config.system.device
    if name == "auto":
        has_images = config.agent.convolutions and any(is_image(leaf) for _, leaf in leaf_spaces(observation_space))
        if not (has_images or config.agent.encoder or max(config.agent.hidden, default=0) >= _WIDE_LAYER):
            return torch.device("cpu")
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"system.device: torch cannot use {name!r}: {str(error).splitlines()[0][:200]}") from None


def choose_threads(config: Config, agent: BaseAgent) -> int:
    if config.system.threads != "auto":
        return config.system.threads
    if config.server or config.ray:
        return 1  # The other cores are for the games.
    weights = sum(each.numel() for each in agent.policy.parameters()) if hasattr(agent.policy, "parameters") else 0
    limit = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(usable_cores(), int(limit)) if limit.isdecimal() else usable_cores()
    return max(1, min(cores, weights * getattr(config.agent, "batch_size", 1) // WORK_FOR_A_THREAD))


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """Set torch's threads. Idle ones spin, so NumPy's BLAS, which no network uses, gets one."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
