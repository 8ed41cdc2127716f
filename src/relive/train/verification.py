"""Pushes a known stream through a configured buffer, and checks what comes back."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from relive.agents import PPO, BaseAgent, Reinforce
from relive.agents.common.buffers import build_buffer
from relive.agents.common.estimators import ESTIMATORS
from relive.agents.common.rollout import Rollout, Trajectories
from relive.core import nested
from relive.core.nested import Array
from relive.replay import EpisodicReplayBuffer, HindsightReplayBuffer
from relive.replay.registry import buffer_arguments
from relive.spaces.batches import layout_of

_DRAWS, _BATCH = 20_000, 250
_PAIR_DISCOUNT = 0.7
_EPISODES = (((7, True), (4, False), (1, True)), ((3, False), (9, True)))
"""For each of two streams, its episodes as their length and whether they terminate."""


class VerificationError(Exception):
    """A buffer returned something that it should not."""


@dataclass
class _Stream:
    """Arrays by stamp. Every observation holds its own stamp, and a step's action is that of its observation."""

    reward: Array
    last: Array
    """The stamp of the episode's final observation."""
    terminates: Array
    starts: Array
    """The stamps from which a step was taken."""


def verify_buffer(agent: BaseAgent) -> Iterator[str]:
    """Yield a line for each check that passes. The first that fails raises `VerificationError`."""
    section, config = dict(agent.config.replay), agent.config
    cls = type(agent.buffer)
    settings = (
        buffer_arguments(cls) | {"reward_scale": config.reward_scale, "reward_clip": config.reward_clip} | section
    )
    # The known stream has its own size and shapes. Every setting that changes a number is kept.
    changes = {"capacity": 64, "recent_capacity": 64, "max_episode_length": 64, "compute_reward": _reached}
    section = {
        key: value for key, value in section.items() if not key.startswith(("max_ep", "frame_", "dir", "compute_"))
    }
    section |= {key: value for key, value in changes.items() if key in settings}
    if issubclass(cls, EpisodicReplayBuffer):
        del section["max_episode_length"]
    buffer = build_buffer(section, config, seed=0)
    stream = _fill(buffer, has_goals=isinstance(buffer, HindsightReplayBuffer))
    _require(len(buffer) == len(stream.starts), f"it holds {len(buffer)} transitions of the {len(stream.starts)} added")
    try:
        yield from _check(buffer, stream, settings, config.gamma)
    except (AttributeError, KeyError, IndexError, TypeError) as error:
        raise VerificationError(f"its batches lack the usual fields or shapes: {error!r}") from error


def verify_estimator(agent: BaseAgent) -> Iterator[str]:
    """An on-policy agent has no buffer, so its rollout and its sums of rewards are checked instead."""
    if not isinstance(agent, PPO | Reinforce):
        yield "this agent has no buffer or known estimator to check"
        return
    rollout = Rollout()

    def add(obs: Array, stamps: Array, reward: Array, next_obs: Array, terminated: Array, truncated: Array) -> None:
        columns = {"obs": obs, "next_obs": next_obs, "reward": reward, "terminated": terminated}
        rollout.add(columns | {"ends": terminated | truncated, "stream": np.arange(len(stamps))})

    stream = _fill(SimpleNamespace(add=add), has_goals=False)
    columns = rollout.take(finished_only=False)
    assert columns is not None
    stamps = _stamps(columns["obs"])
    # The agent's networks need real observations, so each stamp gets a random one.
    space = deepcopy(agent.observation_space)
    space.seed(0)
    layout = layout_of(space, "observations")
    states = layout.zeros(len(stream.last))
    for stamp in range(len(stream.last)):
        layout.write(states, stamp, space.sample())
    obs, next_obs = nested.take(states, stamps), nested.take(states, stamps + 1)
    blank = np.zeros((len(stamps), 0))
    outcomes = columns["reward"], columns["terminated"], columns["ends"]
    steps = Trajectories(obs, next_obs, *outcomes, blank, blank, np.zeros(len(stamps)), None, None, None)
    if isinstance(agent, PPO):
        value = np.arange(len(stream.last), dtype=np.float32)
        returns = agent.advantages(steps, value[stamps], value[stamps + 1]) + value[stamps]
        fixed = ESTIMATORS[agent.config.estimator]
        gae_lambda = agent.config.gae_lambda if fixed is None else fixed
    else:
        agent = deepcopy(agent)
        agent.fit_critic_to(stream.reward)  # A new critic says 0, which would hide a missing bootstrap.
        with torch.no_grad():
            value = agent.policy.critic(agent.policy.features(agent.policy.tensors(states), None))[:, 0].cpu().numpy()
        value *= agent.config.baseline
        returns = agent.discounted_returns(steps)
        gae_lambda = 1.0
    expected = [_lambda_return(stream, stamp, value, agent.config.gamma, gae_lambda) for stamp in stamps]
    _require_close("return", returns, np.array(expected), stamps)
    yield "returns and bootstraps, across terminations, time limits and two streams"


def _lambda_return(stream: _Stream, stamp: int, value: Array, gamma: float, gae_lambda: float) -> float:
    """Return a step's lambda-return, straight from its definition. `value` is by stamp."""
    later = value[stamp + 1]
    if stamp + 1 < stream.last[stamp]:
        later += gae_lambda * (_lambda_return(stream, stamp + 1, value, gamma, gae_lambda) - later)
    elif stream.terminates[stamp]:
        later = 0
    return float(stream.reward[stamp] + gamma * later)


def _check(buffer: Any, stream: _Stream, settings: dict[str, Any], gamma: float) -> Iterator[str]:
    batches = _draw(buffer)
    if hasattr(batches[0], "offset"):
        yield _check_pairs(batches, stream)
    elif hasattr(batches[0], "mask"):
        yield _check_windows(batches, stream, settings, gamma)
    else:
        yield _check_transitions(batches, stream, settings, gamma)
    burn_in = settings.get("burn_in", 0)
    if not settings.get("rank_based"):  # Equal priorities still have different ranks.
        drawn = np.concatenate([_first_stamps(batch, burn_in) for batch in batches])
        _check_counts(drawn, stream.starts, np.ones(len(stream.starts)))
        yield f"sampling frequencies: all {len(stream.starts)} transitions alike at first"
    if alpha := settings.get("alpha"):
        for batch in batches[:8]:
            buffer.update_priorities(
                batch.ids, 1.0 + _first_stamps(batch, burn_in) % 7 + _first_stamps(batch, burn_in) / 99
            )
        priority = 1.0 + stream.starts % 7 + stream.starts / 99 + settings.get("eps", 0)
        mass = (1.0 + np.argsort(np.argsort(-priority))) ** -alpha if settings.get("rank_based") else priority**alpha
        batches = _draw(buffer)
        _check_counts(np.concatenate([_first_stamps(batch, burn_in) for batch in batches]), stream.starts, mass)
        yield f"sampling frequencies: as {'rank^-' if settings.get('rank_based') else 'priority^'}{alpha:g}"
        if hasattr(buffer, "beta"):
            drawn = mass[stream.starts.searchsorted(_first_stamps(batches[0], burn_in))]
            _require_close("weight", batches[0].weight, (drawn.min() / drawn) ** buffer.beta, drawn)
            yield f"importance weights at β={buffer.beta:.3g}"


def _fill(buffer: Any, *, has_goals: bool) -> _Stream:
    steps: list[list[tuple[int, int, bool]]] = [[], []]
    last, terminates, stamp = [0], [False], 1
    for stream, episodes in enumerate(_EPISODES):
        for length, terminated in episodes:
            steps[stream] += [(stamp + time, stamp + length, terminated) for time in range(length)]
            last, terminates = (last + [stamp + length] * (length + 1), terminates + [terminated] * (length + 1))
            stamp += length + 1
    reward = np.cos(np.arange(stamp) * 2.0).round(3) * 3

    def observe(stamps: Array) -> Any:
        obs = stamps[:, None].astype(np.float32)
        return {"achieved_goal": obs, "desired_goal": np.zeros_like(obs)} if has_goals else obs

    for rows in zip(*steps, strict=True):
        stamps, ends, terminated_flags = map(np.array, zip(*rows, strict=True))
        is_last = stamps + 1 == ends
        flags = is_last & terminated_flags, is_last & ~terminated_flags
        buffer.add(observe(stamps), stamps, reward[stamps], observe(stamps + 1), *flags)
    return _Stream(reward, np.array(last), np.array(terminates), np.flatnonzero(np.arange(stamp) < last))


def _draw(buffer: Any) -> list[Any]:
    arguments = (_PAIR_DISCOUNT,) if isinstance(buffer, EpisodicReplayBuffer) else ()
    batches = (buffer.sample(_BATCH, *arguments) for _ in range(_DRAWS // _BATCH))
    return [SimpleNamespace(**batch) if isinstance(batch, Mapping) else batch for batch in batches]


def _check_transitions(batches: list[Any], stream: _Stream, settings: dict[str, Any], gamma: float) -> str:
    n_step = settings.get("n_step", 1)
    for batch in batches[:8]:
        stamps = _stamps(batch.obs)
        _require(bool(np.isin(stamps, stream.starts).all()), "a transition starts where no step was taken")
        steps = np.minimum(n_step, stream.last[stamps] - stamps)
        goals = batch.obs["desired_goal"][:, 0] if isinstance(batch.obs, dict) else np.zeros(len(stamps))
        _require(bool((goals <= stream.last[stamps]).all()), "a goal comes from another episode")
        total = np.zeros(len(stamps))
        for age in range(steps.max()):
            reward = np.where(goals > 0, stamps + age + 1 == goals, stream.reward[stamps + np.minimum(age, steps)])
            total += (age < steps) * gamma**age * _transformed(reward, settings)
        is_terminal = stream.terminates[stamps] & (stamps + steps == stream.last[stamps])
        discount = batch.discount if hasattr(batch, "discount") else np.where(batch.terminated, 0, gamma)
        _require_close("action", batch.action, stamps, stamps)
        _require_close("reward", batch.reward, total, stamps)
        _require_close("discount", discount, np.where(is_terminal, 0, gamma**steps), stamps)
        if hasattr(batch, "terminated"):
            _require_close("terminated flag", batch.terminated, is_terminal, stamps)
        _require_close("next_obs", _stamps(batch.next_obs), stamps + steps, stamps)
    return f"{n_step}-step returns, discounts and successors, across terminations, time limits and two streams"


def _check_windows(batches: list[Any], stream: _Stream, settings: dict[str, Any], gamma: float) -> str:
    burn_in = settings.get("burn_in", 0)
    for batch in batches[:8]:
        starts = _first_stamps(batch, burn_in)
        stamps = (starts[:, None] + np.arange(batch.mask.shape[1]) - burn_in).clip(0, len(stream.last) - 1)
        mask = (stream.last[stamps] == stream.last[starts, None]) & (stamps < stream.last[stamps])
        is_terminal = stream.terminates[stamps] & (stamps + 1 == stream.last[stamps])
        _require_close("mask", batch.mask, mask, starts)
        _require_close("successor", _stamps(batch.obs)[:, 1:] * mask, (stamps + 1) * mask, starts)
        _require_close("reward", batch.reward, _transformed(stream.reward[stamps], settings) * mask, starts)
        _require_close("discount", batch.discount, gamma * (mask & ~is_terminal), starts)
    return "windows: masks, rewards, discounts and successors, across terminations, time limits and two streams"


def _check_pairs(batches: list[Any], stream: _Stream) -> str:
    stamps, futures = (
        np.concatenate([_stamps(getattr(batch, key)) for batch in batches]) for key in ("obs", "next_obs")
    )
    _require_close("offset", np.concatenate([batch.offset for batch in batches]), futures - stamps, stamps)
    for start in stream.starts:
        later = np.arange(start + 1, stream.last[start] + 1)
        _check_counts(futures[stamps == start], later, _PAIR_DISCOUNT ** (later - start))
    return "future pairs: inside their trajectory, with truncated geometric offsets"


def _check_counts(drawn: Array, values: Array, mass: Array) -> None:
    """A chi-square test that a correct buffer fails far less than once in a million."""
    counts, expected = (drawn[:, None] == values).sum(0), len(drawn) * mass / mass.sum()
    _require(counts.sum() == len(drawn), "it returned a step that it should never draw")
    misfit = (counts - expected) ** 2 / np.maximum(expected, 1)
    worst = misfit.argmax()
    _require(
        misfit.sum() < 2 * len(values) + 40,
        f"wrong frequencies: step {values[worst]} came {counts[worst]} times, not about {expected[worst]:.0f}",
    )


def _stamps(obs: Any) -> Array:
    return np.asarray(obs["achieved_goal"] if isinstance(obs, dict) else obs)[..., 0].astype(np.int64)


def _first_stamps(batch: Any, burn_in: int) -> Array:
    stamps = _stamps(batch.obs)
    return stamps if stamps.ndim == 1 else stamps[:, burn_in]


def _transformed(reward: Array, settings: dict[str, Any]) -> Array:
    clip = settings.get("reward_clip")
    low, high = (-np.inf, np.inf) if clip is None else clip if isinstance(clip, list | tuple) else (-clip, clip)
    return np.clip(settings["reward_scale"] * reward, low, high)


def _reached(achieved: Array, desired: Array, info: Any) -> Any:
    return (achieved == desired)[:, 0]


def _require_close(name: str, given: Any, expected: Array, stamps: Array) -> None:
    given = np.asarray(given)
    _require(given.shape == expected.shape, f"{name} has shape {given.shape}, not {expected.shape}")
    wrong = np.argwhere(~np.isclose(given, expected, rtol=1e-4, atol=1e-5))
    if len(wrong):
        where = tuple(wrong[0])
        raise VerificationError(f"the {name} of step {stamps[where[0]]:g} is {given[where]:g}, not {expected[where]:g}")


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise VerificationError(problem)
