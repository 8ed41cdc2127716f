"""Steps several envs in turn. Both the main process and each worker hold one such group."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import gymnasium as gym

from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.envs.factory import EnvFactory
from relive.envs.infos import Info, snapshot
from relive.envs.layout import layout_of
from relive.envs.seeding import derive_seed


class Description(NamedTuple):
    """What a vector env shows of each of its envs."""

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    metadata: dict[str, Any]
    render_mode: str | None

    def require_same_spaces(self, other: "Description") -> None:
        for kind, ours, theirs in (
            ("observation", self.observation_space, other.observation_space),
            ("action", self.action_space, other.action_space),
        ):
            if ours != theirs:
                raise InputError(f"All envs need one {kind} space, but there are {ours} and {theirs}.")


class Stepped(NamedTuple):
    """One step of N envs. Where an episode ended, `obs` [N, ...] and `infos` are those of the reset."""

    obs: Nested
    rewards: list[float]
    terminated: list[bool]
    truncated: list[bool]
    infos: list[Info]
    endings: dict[int, tuple[Nested, Info]]
    """The last observation and info of each ended episode, by row."""


class EnvGroup:
    """The envs of some ranks. Every array it returns is new."""

    def __init__(self, factory: EnvFactory, ranks: Sequence[int]) -> None:
        self._envs: list[gym.Env[Any, Any]] = []
        try:
            for rank in ranks:
                self._envs.append(factory(rank))
            if len({id(env.unwrapped) for env in self._envs}) < len(self._envs):
                raise InputError(f"{factory.name} returned the same env twice; it must make a new one each time.")
            self.description = _describe(self._envs[0])
            for env in self._envs[1:]:
                self.description.require_same_spaces(_describe(env))
            self._observations = layout_of(self.description.observation_space, "observation")
            self._actions = layout_of(self.description.action_space, "action")
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Mapping[int, int | None], options: Info | None) -> tuple[Nested, list[Info]]:
        """Reset the rows that `seeds` names. The others are zero in the result [N, ...]."""
        batch = self._observations.zeros(len(self._envs))
        infos: list[Info] = [{} for _ in self._envs]
        for row, seed in seeds.items():
            env = self._envs[row]
            if seed is not None:
                env.action_space.seed(derive_seed(seed, 0))
            obs, infos[row] = env.reset(seed=seed, options=options)
            self._observations.write(batch, row, obs)
        return batch, infos

    def step(self, actions: Nested) -> Stepped:
        """Take checked actions [N, ...], and reset at once the envs whose episode ends."""
        envs, write = self._envs, self._observations.write
        batch = self._observations.zeros(len(envs))
        rewards, terminations, truncations, infos, endings = [], [], [], [], {}
        for row, action in enumerate(self._actions.rows(actions)):
            obs, reward, terminated, truncated, info = envs[row].step(action)
            write(batch, row, obs)
            rewards.append(float(reward) if isinstance(reward, float | int) else _scalar(reward))
            terminations.append(bool(terminated))
            truncations.append(bool(truncated))
            if terminated or truncated:
                # Copied first: the reset may write into the very arrays that the step returned.
                endings[row] = snapshot(nested.take(batch, row)), snapshot(info)
                obs, info = envs[row].reset()
                write(batch, row, obs)
            infos.append(info)
        return Stepped(batch, rewards, terminations, truncations, infos, endings)

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Return an attribute of each env, after calling it if it is a method."""
        found = [env.get_wrapper_attr(name) for env in self._envs]
        return [value(*args, **kwargs) if callable(value) else value for value in found]

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        for env, value in zip(self._envs, values, strict=True):
            env.set_wrapper_attr(name, value)

    def close(self) -> None:
        """Close every env, even if closing one of them fails."""
        with ExitStack() as stack:
            while self._envs:
                stack.callback(self._envs.pop().close)


def _describe(env: gym.Env[Any, Any]) -> Description:
    return Description(env.observation_space, env.action_space, dict(env.metadata), env.render_mode)


def _scalar(reward: Any) -> float:
    """Accept NumPy scalars, and the arrays of one element that many envs return."""
    try:
        return float(reward.item() if hasattr(reward, "item") else reward)
    except (TypeError, ValueError):
        raise InputError(f"reward: expected one number, the env gave {reward!r:.80}.") from None
