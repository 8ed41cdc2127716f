"""Reads the arguments of `add_episode`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from relive.core import nested
from relive.core.errors import suggest
from relive.core.nested import Array, Nested
from relive.replay.inputs import arguments
from relive.replay.inputs.casting import as_array, check_amounts, check_flags, with_shape

TERMINAL_FLAGS = ("single", "doubled")
_KEYS = ("obs", "actions", "rewards", "terminals", "extras")


class Trajectories(NamedTuple):
    """T transitions, each as row numbers into `states` [S, ...] and into `actions` and `extras` [A, ...]."""

    states: Nested
    state_count: int
    actions: Nested
    extras: Nested
    action_count: int
    names: tuple[str, str, str]
    """What the caller called states, actions and extras."""
    obs_rows: Array
    next_rows: Array
    action_rows: Array
    reward: Array
    terminated: Array
    truncated: Array


def read_episode(
    states: Nested, actions: Nested, rewards: Any, extras: Nested, terminated: Any, terminal_flags: str
) -> Trajectories:
    """Accept both forms: one episode as arguments, or any number of them in one dict."""
    terminated = arguments.flag("terminated", terminated)
    if actions is None and rewards is None:
        if not isinstance(states, Mapping) or "obs" not in states:
            raise TypeError("add_episode: expected states, actions and rewards, or one dict with 'obs'")
        return _from_dict(states if extras is None else {**states, "extras": extras}, terminal_flags)
    if rewards is None:
        raise TypeError("rewards: expected one for each action, got None")
    rewards = _amounts(rewards)
    states, steps = _columns(states, "states"), len(rewards)
    state_count = _rows(states, "states")
    if state_count != steps + 1 and not (terminated and state_count == steps):
        expected = f"{steps + 1} or {steps}" if terminated else f"{steps + 1}, the final one included,"
        raise ValueError(f"states: expected {expected} for {steps} rewards, got {state_count}")
    rows = np.arange(steps)
    is_last = rows == steps - 1
    return Trajectories(
        states,
        state_count,
        _columns(actions, "actions"),
        _extras(extras, "network_output"),
        steps,
        ("states", "actions", "network_output"),
        rows,
        np.minimum(rows + 1, state_count - 1),
        rows,
        rewards,
        is_last & terminated,
        is_last,
    )


def without_unseen_successor(data: Trajectories) -> Trajectories:
    """Drop a last step whose final observation was not given, for readers to whom the successor matters."""
    if not len(data.reward) or data.obs_rows[-1] != data.next_rows[-1]:
        return data
    kept: dict[str, Any] = {
        name: getattr(data, name)[:-1] for name in ("obs_rows", "next_rows", "action_rows", "reward")
    }
    return data._replace(**kept, terminated=data.terminated[1:], truncated=data.truncated[1:])


def _from_dict(data: Mapping[str, Any], terminal_flags: str) -> Trajectories:
    for key in data:
        if key not in _KEYS:
            raise ValueError(f"add_episode: unknown key {key!r}. {suggest(str(key), _KEYS)}")
    states = _columns(data["obs"], "obs")
    count = _rows(states, "obs")
    is_terminal = np.zeros(count, bool)
    if data.get("terminals") is not None:
        flags = with_shape(data["terminals"], (count,), "terminals")
        check_flags(flags, "terminals")
        is_terminal = _undoubled(flags != 0) if terminal_flags == "doubled" else flags != 0
    starts = np.flatnonzero(~is_terminal[:-1])

    def rows_for(name: str, given: int) -> Array:
        if given in (count, count - 1):
            return starts
        if given != len(starts):
            expected = f"{count} rows, one for each of obs, or {len(starts)}, one for each transition"
            raise ValueError(f"{name}: expected {expected}, got {given}")
        return np.arange(given)

    actions, extras = _columns(data.get("actions"), "actions"), _extras(data.get("extras"), "extras")
    name, sized = ("extras", extras) if actions is None else ("actions", actions)
    action_count = count if actions is None and not extras else _rows(sized, name)
    reward = np.zeros(len(starts))
    if data.get("rewards") is not None:
        rewards = _amounts(data["rewards"], check=False)
        reward = rewards[rows_for("rewards", len(rewards))]
        check_amounts(reward, "rewards")  # Only those in use: data sets pad final observations with NaN.
    return Trajectories(
        states,
        count,
        actions,
        extras,
        action_count,
        ("obs", "actions", "extras"),
        starts,
        starts + 1,
        rows_for(name, action_count),
        reward,
        is_terminal[starts + 1],
        starts + 2 == count,
    )


def _undoubled(flags: Array) -> Array:
    """Keep the second flag of each pair [N], counting pairs from the start of each run of flags."""
    rows = np.arange(len(flags))
    place_in_run = rows - np.maximum.accumulate(np.where(flags, -1, rows))
    unpaired = (place_in_run % 2 == 1) & ~np.append(flags[1:], True)
    # After a pair, or at the very start, one flag alone is a trajectory of a single observation.
    stray = unpaired & (place_in_run == 1) & (rows > 0)
    if stray.any():
        raise ValueError(
            f"terminals: expected flags in pairs, as terminal_flags is 'doubled', got a lone one in row "
            f"{stray.argmax()}"
        )
    return flags & (place_in_run % 2 == 0) | unpaired


def _amounts(value: Any, *, check: bool = True) -> Array:
    rewards = as_array(value, "rewards")
    if rewards.ndim != 1:
        raise ValueError(f"rewards: expected shape (T,), got {rewards.shape}")
    if check:
        check_amounts(rewards, "rewards")
    return rewards


def _extras(value: Nested, name: str) -> Nested:
    return {} if value is None or (isinstance(value, list) and not value) else _columns(value, name)


def _columns(value: Nested, name: str) -> Nested:
    """Turn a list of per-step dicts or tuples into one dict or tuple of columns."""
    if not (isinstance(value, list) and value and isinstance(value[0], Mapping | tuple)):
        return value
    kind = Mapping if isinstance(value[0], Mapping) else tuple
    keys = _keys(value[0])
    for row, step in enumerate(value):
        if not isinstance(step, kind) or set(_keys(step)) != set(keys):
            given = _keys(step) if isinstance(step, kind) else type(step).__name__
            raise ValueError(f"{name}: expected the parts {keys} at every step, got {given} at step {row}")
    parts = {key: _columns([step[key] for step in value], f"{name}[{key!r}]") for key in keys}
    return parts if kind is Mapping else tuple(parts.values())


def _keys(step: Any) -> list[Any]:
    return list(step if isinstance(step, Mapping) else range(len(step)))


def _rows(tree: Nested, name: str) -> int:
    path, leaf = next(nested.named_leaves(tree, name), (name, None))
    try:
        return len(leaf)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{path}: expected one row for each step, got {leaf!r}") from None
