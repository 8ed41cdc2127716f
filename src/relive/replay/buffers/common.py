"""The built-in buffers' common part: a store, a selector, and every way of writing to them."""

import math
import threading
import warnings
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from relive.core.errors import suggest
from relive.core.files import PathLike, atomic_write
from relive.core.nested import Array, Nested
from relive.replay.base import BaseReplayBuffer
from relive.replay.inputs import arguments
from relive.replay.inputs.arguments import Fixed, Setting
from relive.replay.inputs.autoreset import AutoresetCheck
from relive.replay.inputs.casting import as_distinct_streams, as_ids, as_rewards, as_streams
from relive.replay.inputs.staging import staged_trajectories
from relive.replay.inputs.trajectories import Trajectories, read_episode
from relive.replay.kernels.priorities import importance_weights
from relive.replay.kernels.read import RewardRule
from relive.replay.registry import BUFFER_REGISTRY, buffer_arguments, get_buffer_class
from relive.replay.selectors.uniform import Uniform
from relive.replay.snapshots import contents as snapshots
from relive.replay.storage.forks import fork_safe_lock
from relive.replay.storage.layout import Layout, Shape, check_frame_stack, infer, with_stacks
from relive.replay.storage.store import Store

MAX_BATCH_SIZE = 10**8
_UNCLIPPED = (-np.inf, np.inf)


class StoredBuffer(BaseReplayBuffer):
    """Subclasses choose a selector and say how to read. Every method is atomic under threads."""

    capacity = Fixed(arguments.count)
    frame_stack = Fixed(check_frame_stack)
    frame_axis = Fixed(lambda name, axis: arguments.count(name, axis, -32, 31))
    gamma = Setting(arguments.fraction)
    reward_scale = Setting(arguments.number)
    reward_clip = Setting(arguments.clip)
    bonus_weight = Setting(arguments.number)

    _given: tuple[tuple[Any, ...], dict[str, Any]]
    _lock: threading.RLock
    _autoreset_check: AutoresetCheck

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        buffer = super().__new__(cls)
        buffer._given = args, kwargs  # A subclass need not keep its arguments, yet a snapshot has to.
        return buffer

    def __init__(
        self,
        capacity: int,
        *,
        seed: int | None = None,
        frame_stack: int | dict[Any, Any] | None = None,
        frame_axis: int = 0,
        directory: PathLike | None = None,
        device: Any = None,
        gamma: float = 0.99,
        reward_scale: float = 1.0,
        reward_clip: float | tuple[float, float] | None = None,
        bonus_weight: float = 1.0,
        buffer_name: str | None = None,
        **unknown: Any,
    ) -> None:
        name = type(self).__name__
        for key in unknown:
            if isinstance(getattr(type(self), key, None), arguments.Absent):
                setattr(self, key, unknown[key])  # Raises, with the reason.
            raise TypeError(f"{name} takes no argument {key!r}. {suggest(key, buffer_arguments(type(self)))}")
        if buffer_name is not None and not isinstance(self, get_buffer_class(buffer_name)):
            raise ValueError(f"buffer_name: expected {name!r}, the class being built, got {buffer_name!r}")
        self.capacity, self.frame_stack, self.frame_axis = capacity, frame_stack, frame_axis
        self.gamma, self.bonus_weight = gamma, bonus_weight
        self.reward_scale, self.reward_clip = reward_scale, reward_clip
        self.directory, self.device = arguments.folder("directory", directory), device
        self._as_tensors: Callable[[Any], Any] | None = None
        if device is not None:
            from relive.replay.buffers.tensors import TensorMaker

            self._as_tensors = TensorMaker(device)
        entropy = None if seed is None else arguments.count("seed", seed, 0, 2**128)
        self._rng = np.random.SeedSequence(entropy).generate_state(1, np.uint64)
        self._selector = Uniform()
        self._store: Store | None = None
        self._autoreset_check_due = math.inf
        fork_safe_lock(self)

    def add(
        self,
        obs: Nested,
        action: Nested,
        reward: Any,
        next_obs: Nested,
        terminated: Any,
        truncated: Any,
        *,
        env_ids: Any = None,
        extras: Nested = None,
        bonus: Any = None,
    ) -> None:
        """Add one step of each of N streams. Every array is [N, ...], and is copied."""
        if type(reward) is not np.ndarray or reward.ndim != 1:
            reward = as_rewards(reward)
        streams = None if env_ids is None else as_distinct_streams(env_ids, len(reward))
        self._add(reward.shape, obs, action, reward, next_obs, terminated, truncated, streams, extras, bonus)

    def add_block(
        self,
        obs: Nested,
        action: Nested,
        reward: Any,
        next_obs: Nested,
        terminated: Any,
        truncated: Any,
        *,
        env_ids: Any,
        extras: Nested = None,
        bonus: Any = None,
    ) -> None:
        """Add many turns at once. Every array is [N, ...], with rows in time order, and `env_ids` may repeat."""
        reward = as_rewards(reward)
        step = obs, action, reward, next_obs, terminated, truncated
        # A subclass's own `add` has to see every step.
        if self._selector.ADMITS_BLOCKS and type(self).add is StoredBuffer.add:
            self._add(reward.shape, *step, as_streams(env_ids, len(reward)), extras, bonus)
        else:
            with self._lock:
                super().add_block(*step, env_ids=env_ids, extras=extras, bonus=bonus)

    def add_step(
        self,
        obs: Nested,
        action: Nested,
        reward: Any,
        next_obs: Nested,
        terminated: Any,
        truncated: Any,
        *,
        env_ids: Any = None,
        extras: Nested = None,
        bonus: Any = None,
    ) -> None:
        """Add one step of one stream, with no leading axis."""
        streams = None if env_ids is None else as_distinct_streams(env_ids, 1)
        self._add((), obs, action, reward, next_obs, terminated, truncated, streams, extras, bonus)

    def add_episode(
        self,
        states: Nested,
        actions: Nested = None,
        rewards: Any = None,
        network_output: Nested = None,
        *,
        terminated: bool = True,
    ) -> None:
        """Add T + 1 states (T will do when terminated) and T of the rest, leaving open streams alone.

        Or pass one dict with `obs` and optional `actions`, `rewards`, `terminals` and `extras`, which may
        hold many trajectories: `terminals[t]` marks `obs[t]` as the last of a terminated one.
        """
        self._add_trajectories(read_episode(states, actions, rewards, network_output, terminated, "single"))

    def end_episode(self, env_ids: Any) -> None:
        """Cut these streams, as a time limit would, and free their bookkeeping."""
        streams = as_streams(env_ids)
        with self._lock:
            if self._store is not None:
                self._store.cut(streams)
                self._selector.admit(self._store)

    def size(self) -> int:
        with self._lock:
            return self._selector.size

    @property
    def added(self) -> int:
        """How many transitions were ever added."""
        with self._lock:
            return 0 if self._store is None else self._store.added

    @property
    def nbytes(self) -> int:
        """The bytes allocated now, in memory and in mapped files."""
        with self._lock:
            return 0 if self._store is None else self._store.nbytes + self._selector.nbytes

    def ids(self) -> Array:
        """Return the ids of all that can be sampled, oldest first: int64 [size]."""
        with self._lock:
            return self._selector.ids()

    def spaced_ids(self, count: int) -> Array:
        """Return at most `count` ids from all over the buffer, in a time that does not depend on its size."""
        with self._lock:
            return self._selector.spaced_ids(arguments.count("count", count))

    @property
    def newest_id(self) -> int:
        """The largest id that can be sampled, or -1."""
        with self._lock:
            return self._selector.issued - 1

    def priorities(self, ids: Any) -> Array:
        """Return float64 [B]; ones in a buffer without priorities."""
        with self._lock:
            ids = self._held(ids)
            return self._selector.priorities(ids) if len(ids) else np.zeros(0)

    def save(self, path: PathLike) -> None:
        """Write a snapshot for `relive.replay.load`. A crash leaves the old file or the new one."""
        if type(self) not in BUFFER_REGISTRY.registered():
            loads_as = BUFFER_REGISTRY.name_of(type(self))
            warnings.warn(f"Without @register_buffer, a {type(self).__name__} loads as a {loads_as}.", stacklevel=2)
        with atomic_write(path) as file, self._lock:
            snapshots.write(self, file)

    def __reduce__(self) -> tuple[Any, ...]:
        from relive.replay.loading import reduce_buffer

        return reduce_buffer(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.size():,} transitions: {' → '.join(self.describe())}>"

    @abstractmethod
    def _read(self, store: Store, ids: Array, weight: Array, rng: Array, *options: Any) -> Any:
        """Return the batch of held ids [B]."""

    def _sample(self, batch_size: int, beta: float, *options: Any) -> Any:
        if type(batch_size) is not int or not 0 < batch_size <= MAX_BATCH_SIZE:
            batch_size = arguments.count("batch_size", batch_size, 1, MAX_BATCH_SIZE)
        with self._lock:
            if self._store is None or not self._selector.size:
                raise self._empty()
            ids, weight = self._selector.draw(self._rng, batch_size, beta)
            batch = self._read(self._store, ids, weight, self._rng, *options)
        return batch if self._as_tensors is None else self._as_tensors(batch)

    def _get(self, ids: Any, beta: float, *options: Any) -> Any:
        with self._lock:
            if self._store is None:
                raise self._empty()
            ids = self._held(ids)
            weight = np.empty(len(ids), np.float32)
            importance_weights(self._selector.chances(ids), beta, weight)
            batch = self._read(self._store, ids, weight, self._rng.copy(), *options)
        return batch if self._as_tensors is None else self._as_tensors(batch)

    def _empty(self) -> ValueError:
        reason = "no episode has finished yet" if self.added else "nothing was added yet"
        return ValueError(f"The buffer is empty: {reason}. Check ready() before sampling.")

    def _held(self, ids: Any) -> Array:
        wanted = as_ids(ids, "ids")
        missing = wanted[~self._selector.holds(wanted)]
        if len(missing):
            why = "was evicted" if 0 <= missing[0] < self._selector.issued else "was never added"
            raise ValueError(f"ids: expected ids that the buffer holds, got {missing[0]}, which {why}")
        return wanted

    def _reward_rule(self) -> RewardRule:
        clip = self.reward_clip
        low, high = _UNCLIPPED if clip is None else clip if isinstance(clip, tuple) else (-clip, clip)
        return self.reward_scale, low, high, self.bonus_weight

    def _add(self, lead: Shape, *step: Any) -> None:
        """`step` holds the arguments of `Staging.take`."""
        with self._lock:
            store = self._store
            if store is None:
                if lead != (0,):
                    self._add_first(lead, *step)
                return
            staging = store.staging(lead)
            staging.take(*step)
            try:
                store.write(staging)
            finally:
                self._selector.admit(store)
            if self._selector.issued >= self._autoreset_check_due:
                self._check_autoreset(store)

    def _check_autoreset(self, store: Store) -> None:
        self._autoreset_check_due = math.inf  # The warning may be raised as an error.
        self._autoreset_check_due = self._autoreset_check.run(store, self._selector)

    def _add_first(self, lead: Shape, *step: Any) -> None:
        """Shapes and dtypes come from this step, unless it is refused."""
        obs, action, *_, extras, _ = step
        given = {"obs": obs, "action": action, "extras": {} if extras is None else extras}
        store = self._new_store(*(infer(value, name, lead, "reward") for name, value in given.items()))
        with store.released_on_error():
            staging = store.staging(lead)
            staging.take(*step)
            staging.check_scalars()
        self._attach(store)
        self._autoreset_check = AutoresetCheck(staging.trees()[0], staging.rows)
        self._autoreset_check_due = 0
        self._add(lead, *step)

    def _add_trajectories(self, data: Trajectories) -> None:
        if not len(data.reward):
            return
        states_name, *payload_names = data.names
        states_lead, payload_lead = (data.state_count,), (data.action_count,)
        payload = (data.actions, data.extras)
        with self._lock:
            store = self._store or self._new_store(
                infer(data.states, states_name, states_lead, "the first array"),
                *(infer(x, name, payload_lead, "the steps") for x, name in zip(payload, payload_names, strict=True)),
            )
            states = store.obs_layout.conform([data.states], [states_name], states_lead, "the first array")
            columns = store.payload_layout.conform(payload, payload_names, payload_lead, "the steps")
            if self._store is None:
                self._attach(store)
            for staging in staged_trajectories(store.obs_layout, store.payload_layout, data, states, columns):
                try:
                    store.write(staging)
                finally:
                    self._selector.admit(store)

    def _new_store(self, obs: Nested, action: Nested, extras: Nested) -> Store:
        """Take trees of `Leaf`."""
        obs_layout = Layout(with_stacks(obs, self.frame_stack, self.frame_axis))
        if not obs_layout.leaves:
            raise TypeError(f"obs: expected at least one array, got {obs!r}")
        return self._allocate(obs_layout, Layout(action, extras), self.directory)

    def _allocate(self, obs_layout: Layout, payload_layout: Layout, directory: Path | None) -> Store:
        return Store(
            obs_layout, payload_layout, self.capacity, directory=directory, selector_bytes=self._selector.BYTES_PER_STEP
        )

    def _attach(self, store: Store) -> None:
        self._selector.attach(store)
        self._store = store

    def _before_fork(self) -> None:
        if self._store is not None:
            self._store.before_fork()

    def _write_count(self) -> int:
        return 0 if self._store is None else self._store.added

    def _saved_arrays(self) -> list[Array]:
        """Return views of what a snapshot keeps besides the steps. Loading reads into them."""
        return self._selector.arrays()
