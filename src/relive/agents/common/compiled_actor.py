"""An agent's policy inside the compiled rollout: the tables that its kernel works from, and when it applies."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from relive.agents.common.actor_critic import ACTED
from relive.agents.common.base import BaseAgent
from relive.agents.common.kernels import rollout
from relive.agents.common.loss_kernel import Mirror
from relive.agents.common.policy import Exploration
from relive.core import nested
from relive.core.addresses import DTYPES
from relive.core.nested import Array, Nested
from relive.core.steps import Steps
from relive.core.threads import in_threads, split_rows
from relive.envs.compiled.vector import RolloutInterface
from relive.nets.encoders import CentredBoard, Convolutions, Encoder, OneHot, UserEncoder
from relive.nets.fused.passes import NotFusableError
from relive.nets.fused.program import ROWS_AT_ONCE
from relive.nets.network import Network
from relive.nets.normalizer import UNCHANGED
from relive.nets.planes import Planes
from relive.spaces.leaves import choices_of, is_control, leaf_at, leaf_spaces
from relive.spaces.masks import ACTION_MASK, has_mask

_BLOCK_BYTES = 2**22
"""A block's memory is reused, so it stays in the last-level cache."""
HEADS = {"ed581d1c": rollout.VALUES, "d86a0047": rollout.SOFTMAX, "f0bad6c4": rollout.SQUASHED}
"""By the digest of the methods that choose an action."""


def _acting_methods(agent: Any) -> tuple[Any, ...]:
    policy, codec = agent.policy, agent.policy.codec
    return (
        *(agent.select_action, getattr(agent, "explore", agent.select_action), policy.choose, policy.reset),
        *(policy.step, policy.predict, policy.outputs, policy.draw, policy.decide),
        *(policy.normalized, codec.decode, codec.best, agent.acting_record),
        *(codec.random, codec.mask_of, policy.complete_record, agent.acting.act),
    )


ACTING = Mirror("", _acting_methods)


class CompiledActor:
    """Plays blocks of turns in compiled envs, while `is_current`. Raises `NotFusableError` if the agent cannot."""

    def __init__(self, agent: BaseAgent, envs: RolloutInterface, info_keys: Iterable[str]) -> None:
        policy = agent.policy
        self._agent = agent
        self._digest = ACTING.current_digest(agent) if agent.acting else None
        if self._digest not in HEADS or policy.chooses_itself:
            raise NotFusableError("the agent chooses actions in its own way")
        if getattr(agent.config, "expert", None) or policy.initial_state(1):
            raise NotFusableError("the agent has an expert or a memory")
        if getattr(agent, "random_runs", None):
            raise NotFusableError("the agent holds random actions")
        if has_mask(policy.observation_space) != (isinstance(envs.obs, dict) and ACTION_MASK in envs.obs):
            raise NotFusableError("the policy takes no mask")
        if missing := set(info_keys) - envs.info.keys():
            raise NotFusableError(f"the env reports no {min(missing)!r}")
        self._head = HEADS[self._digest]
        self._network = self._acting_network()
        if type(self._network) is not Network or not self._network.may_fuse:
            raise NotFusableError("the network is not fused")
        self._program = self._network.program()
        self._passes = [self._program.new_pass(self._network.encoder.input_shape, min(len(envs.reward), ROWS_AT_ONCE))]
        self._count = len(envs.reward)
        codec = policy.codec
        self._outputs = codec.logit_count + codec.control_count * (2 if self._head == rollout.SQUASHED else 1)
        obs, next_obs = envs.obs, envs.next_obs
        self._features = self._feature_table(obs)
        self._actions = self._action_table(envs.actions, obs)
        self._was_normalizing = True

        after = (
            envs.actions,
            envs.reward,
            next_obs,
            envs.terminated,
            envs.truncated,
            {key: envs.info[key] for key in info_keys},
        )
        row_bytes = sum(leaf[:1].nbytes for _, leaf in nested.named_leaves((obs, after), ""))
        self.most_turns = max(1, _BLOCK_BYTES // (row_bytes * self._count))
        rows = self.most_turns * self._count
        self._block = nested.map_leaves(lambda leaf: np.empty((rows, *leaf.shape[1:]), leaf.dtype), (obs, *after))
        self._copies = _copy_table(obs, self._block[0]), _copy_table(after, self._block[1:])
        self._env_ids = np.tile(np.arange(self._count), self.most_turns)

        self.records_info = bool(after[-1])
        self._envs = envs
        self._turns = self._threads = 0
        self._weights = sum(parameter.numel() for parameter in self._program.watch.parameters)
        self._parts: dict[tuple[int, int], RolloutInterface] = {(0, self._count): envs}

    def is_current(self) -> bool:
        if ACTING.current_digest(self._agent) != self._digest or self._acting_network() is not self._network:
            return False
        return self._network.may_fuse and not self._program.watch.has_changed()

    def play(self, turns: int, exploration: Exploration) -> Steps:
        """Return the steps of at most `most_turns` turns, turn by turn. `info` holds the envs' own arrays."""
        acted = self._run(0, turns, exploration)
        steps = self.recorded(turns)
        if len(acted):
            steps.extras[ACTED] = acted
        return steps

    def turn_by_turn(self, turns: int, exploration: Exploration) -> Iterator[Array]:
        """Play a turn at each `next`, without keeping it. Yield what an actor-critic records of it, as `_run` does."""
        draws, acted = self._prepare(turns, exploration)
        network, envs = self._passes[0].table, self._shards[0][1]
        for start in range(0, turns * self._count, self._count):
            rows = slice(start, start + self._count)
            own = rollout.Draws(draws.uniform[rows], draws.normal[rows], draws.log_std, draws.epsilon, draws.noise)
            tables = self._features, self._actions, own, self._copies
            rollout.play.call(network, self._head, self._outputs, envs, 0, 1, *tables, acted[rows])
            yield acted[rows]

    def play_on(self, recorded: int, turns: int, exploration: Exploration) -> Steps:
        """Add turns to those that are `recorded` already, and return views of the new steps, without `info`."""
        self._run(recorded, turns, exploration)
        rows = slice(recorded * self._count, (recorded + turns) * self._count)
        obs, action, reward, next_obs, terminated, truncated, _ = self._block
        obs, action, next_obs = nested.take(obs, rows), nested.take(action, rows), nested.take(next_obs, rows)
        return Steps(obs, action, reward[rows], next_obs, terminated[rows], truncated[rows], self._env_ids[rows])

    def recorded(self, turns: int) -> Steps:
        """Return a copy of the block's first turns."""
        rows = turns * self._count
        *columns, info = nested.map_leaves(lambda leaf: leaf[:rows].copy(), self._block)
        return Steps(*columns, self._env_ids[:rows], {}, info)  # type: ignore[call-arg]

    def _run(self, recorded: int, turns: int, exploration: Exploration) -> Array:
        """Return what an actor-critic keeps of each step, [rows, controls + 1]. For other heads it has no rows."""
        draws, acted = self._prepare(turns, exploration)
        tables = self._features, self._actions, draws, self._copies

        def run(thread: int) -> None:
            network, envs = self._passes[thread].table, self._shards[thread][1]
            rollout.play.call(network, self._head, self._outputs, envs, recorded, turns, *tables, acted)

        in_threads(run, len(self._shards))
        for part, _ in self._shards:
            if part.failed[0]:
                part.check()
        return acted

    def _prepare(self, turns: int, exploration: Exploration) -> tuple[rollout.Draws, Array]:
        """Return the random numbers of so many turns, and room for what `_run` returns."""
        if turns != self._turns or self._agent.threads != self._threads:
            self._plan(turns)
        self._follow_normalizer()
        acted = np.empty((len(self._normal) * (self._head == rollout.SOFTMAX), self._normal.shape[1] + 1), np.float32)
        return self._draws(exploration), acted

    def _plan(self, turns: int) -> None:
        """Share the envs among the threads, and make room for the random numbers of so many turns."""
        self._turns, self._threads = turns, self._agent.threads
        self._shards = []
        for rows in split_rows(self._count, turns * self._weights, self._threads if self._envs.part else 1):
            part = self._part(rows)
            self._shards.append((part, (part.step, part.record, rows.start, rows.stop, self._count)))
        while len(self._passes) < len(self._shards):
            self._passes.append(self._program.new_pass(self._network.encoder.input_shape, self._passes[0].rows))
        choices, controls = self._actions.choices.shape[1], self._actions.controls.shape[1]
        self._uniform = np.empty((turns * self._count, 1 + choices + controls), np.float32)
        self._normal = np.empty((turns * self._count, controls), np.float32)

    def _acting_network(self) -> Any:
        return self._agent.policy.actor if self._head == rollout.SOFTMAX else self._agent.policy.network

    def _part(self, rows: slice) -> RolloutInterface:
        if (rows.start, rows.stop) not in self._parts and self._envs.part:
            self._parts[rows.start, rows.stop] = self._envs.part(rows)
        return self._parts[rows.start, rows.stop]

    def _draws(self, exploration: Exploration) -> rollout.Draws:
        policy, rng = self._agent.policy, self._agent.rng
        uniform = rng.random(dtype=np.float32, out=self._uniform)
        normal = rng.standard_normal(dtype=np.float32, out=self._normal)
        log_std = policy.log_std.detach().numpy() if self._head == rollout.SOFTMAX else uniform[0]
        if self._head == rollout.VALUES:
            epsilon, noise = exploration.epsilon, exploration.noise
        else:
            epsilon, noise = 0.0, not exploration.greedy
        return rollout.Draws(uniform, normal, log_std, 1.0 if exploration.random else float(epsilon), float(noise))

    def _feature_table(self, obs: Nested) -> rollout.Features:
        encoder, space = self._network.encoder, self._agent.policy.observation_space
        if type(encoder) is Encoder:
            parts: list[tuple[Any, Any]] = list(zip(encoder.paths, encoder.parts, strict=True))
        elif type(encoder) is UserEncoder and isinstance(space, Box):
            parts = [((), encoder)]
        else:
            raise NotFusableError("your encoder reads more than one Box")
        arrays: list[list[int]] = []
        sources: list[Array] = []
        shifts: list[Array] = []
        gains: list[Array] = []
        self._scaled: list[tuple[Any, slice]] = []
        for path, part in parts:
            array, begin = leaf_at(obs, path), sum(map(len, sources))
            if isinstance(part, CentredBoard):
                raise NotFusableError("the board is centred on the player")
            planes = part if isinstance(part, Planes) else getattr(part, "planes", None)
            if planes is not None:
                if planes.has_others:
                    raise NotFusableError("the space allows values that agent.planes gives no plane")
                cells = np.arange(planes.cells).reshape(array[:1].shape)
                cells = part.channels_first(cells) if isinstance(part, Convolutions) else cells
                sources.append(np.tile(cells.ravel(), planes.count))
                shifts.append(np.repeat(planes.categories, planes.cells))
                gains.append(np.ones(planes.size))
            elif isinstance(part, OneHot):
                sizes, lowest = choices_of(leaf_at(space, path))
                sources.append(np.repeat(np.arange(len(sizes)), sizes))
                shifts.append(np.concatenate([low + np.arange(size) for size, low in zip(sizes, lowest, strict=True)]))
                gains.append(np.ones(sizes.sum()))
            else:
                # Such a part only scales and reorders numbers, so two probes show what it does.
                numbers = np.arange(array[0].size, dtype=np.float32).reshape(array[:1].shape)
                gains.append(part.numpy(np.ones_like(numbers)).ravel())
                sources.append(np.rint(part.numpy(numbers).ravel() / gains[-1]).astype(np.int64))
                shifts.append(np.zeros(len(gains[-1])))
                self._scaled.append((path, slice(begin, begin + len(sources[-1]))))
            is_one_hot = planes is not None or isinstance(part, OneHot)
            arrays.append([*_describe(array), is_one_hot, begin, begin + len(sources[-1])])
        self._gains = np.concatenate(gains)
        transform = np.stack([np.concatenate(shifts), *[self._gains] * 3]).astype(np.float64)
        return rollout.Features(np.array(arrays, np.int64), np.concatenate(sources), transform)

    def _follow_normalizer(self) -> None:
        normalizer = self._agent.policy.normalizer
        is_normalizing = normalizer is not None and normalizer.is_active
        if is_normalizing or self._was_normalizing:
            sources, transform = self._features.sources, self._features.transform
            for path, columns in self._scaled:
                for row, value in enumerate(UNCHANGED if normalizer is None else normalizer.transform_of(path)):
                    transform[row, columns] = np.take(value, sources[columns]) if np.ndim(value) else value
                transform[3, columns] *= self._gains[columns]
        self._was_normalizing = is_normalizing

    def _action_table(self, actions: Nested, obs: Nested) -> rollout.Actions:
        policy = self._agent.policy
        leaves = list(leaf_spaces(policy.action_space))
        arrays = [[*_describe(leaf_at(actions, path)), is_control(leaf)] for path, leaf in leaves]
        mask = obs[ACTION_MASK] if has_mask(policy.observation_space) else np.zeros((1, 0), np.int8)
        if mask.size and not (
            isinstance(mask, np.ndarray) and mask.itemsize == 1 and mask.shape[1:] == (policy.codec.logit_count,)
        ):
            raise NotFusableError("the mask is not one flag for each choice")
        choices = np.stack([policy.codec.sizes, policy.codec.lowest])
        return rollout.Actions(np.array(arrays, np.int64), choices, np.stack(policy.codec.scaling), mask.view(np.int8))


def _describe(array: Array) -> tuple[int, int, int]:
    if array.dtype not in DTYPES:
        raise NotFusableError(f"an array is {array.dtype}")
    return array.ctypes.data, DTYPES.index(array.dtype), array[0].size


def _copy_table(sources: Nested, targets: Nested) -> Array:
    pairs = zip(nested.named_leaves(sources, ""), nested.named_leaves(targets, ""), strict=True)
    return np.array([[of.ctypes.data, to.ctypes.data, of[:1].nbytes] for (_, of), (_, to) in pairs], np.int64)
