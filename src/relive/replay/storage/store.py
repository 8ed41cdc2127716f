"""The steps themselves. The store knows nothing of priorities or of how steps are read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from relive.core.memory import aligned_zeros
from relive.core.nested import Array, Nested
from relive.replay.inputs.staging import Staging
from relive.replay.kernels import episodes, gather, write
from relive.replay.kernels.tables import COUNTERS, ENTRY, EPISODE, NONE, OPEN, Ledger, Tables
from relive.replay.storage.allocation import Column, MappedColumn, check_fits_in_memory
from relive.replay.storage.forks import Sharing
from relive.replay.storage.layout import Layout, Shape

MAX_CAPACITY = 2**31 - 1
_INDEX_BYTES_PER_STEP = ENTRY.itemsize * 3 // 2
_RESERVED_AT_ONCE = 2**26
_STAGING_CACHE_BYTES = 2**22


class Store:
    """A ring of `capacity` steps in arrival order. With no capacity it grows, and drops episodes on request.

    `selector_bytes` is what the owner needs in RAM for each step, for the check that everything fits.
    """

    def __init__(
        self,
        obs_layout: Layout,
        payload_layout: Layout,
        capacity: int | None,
        *,
        directory: Path | None = None,
        max_length: int | None = None,
        selector_bytes: int = 0,
    ) -> None:
        self.obs_layout, self.payload_layout, self._directory = obs_layout, payload_layout, directory
        self.is_ring = capacity is not None
        self._made_in = self._files_made_in = os.getpid()
        self._sharings: list[Sharing] = []
        """Not empty after a fork, until this process has made sure that no other uses its files."""
        header_words = 3 if obs_layout.is_stacked else 2
        slot_words = header_words + -(-payload_layout.row_bytes // 4)
        self._step_bytes = 4 * slot_words + obs_layout.frame_bytes
        if capacity is not None:
            self._check_capacity(capacity, selector_bytes)
        counters = np.zeros(1, COUNTERS)
        self._counters: Any = counters[0]
        self._added = counters["added"]
        counters["is_ring"], counters["max_length"] = capacity is not None, max_length or NONE
        counters["is_stacked"], counters["header_bytes"] = obs_layout.is_stacked, 4 * header_words
        counters["free_episode"] = counters["last_closed"] = NONE
        self._columns = {
            "slots": self._column("slots", capacity or 0, slot_words, np.int32),
            "frames": self._column("frames", capacity or 0, obs_layout.frame_bytes, np.uint8),
            "wholes": self._column("wholes", 0, obs_layout.row_bytes, np.uint8),
        }
        columns = [column.array for column in self._columns.values()]
        self.tables = Tables._make([counters, *columns, np.zeros(0, EPISODE), np.zeros(0, ENTRY)])
        self.ledger = Ledger(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, np.int32))
        self._stagings: dict[Shape, Staging] = {}
        self._grow_episodes()

    @property
    def added(self) -> int:
        return self._added.item()

    @property
    def held(self) -> int:
        return int(self._counters["held"])

    @property
    def nbytes(self) -> int:
        parts: list[Any] = [*self.tables, *self.ledger, *self._stagings.values()]
        return sum(part.nbytes for part in parts)

    def staging(self, lead: Shape) -> Staging:
        """Return reusable staging for steps with these leading axes."""
        staging = self._stagings.get(lead)
        if staging is None:
            if sum(kept.nbytes for kept in self._stagings.values()) > _STAGING_CACHE_BYTES:
                self._stagings.clear()
            staging = self._stagings[lead] = Staging(self.obs_layout, self.payload_layout, lead)
        return staging

    def write(self, staging: Staging) -> None:
        """Add the staged steps, or none of them if a reward or flag is invalid."""
        if self._sharings:
            self._stop_sharing()
        done = 0
        while True:
            done = write.write_steps.call(
                self.tables,
                self.ledger,
                self.obs_layout.table,
                self.payload_layout.table,
                staging.obs,
                staging.next_obs,
                staging.payload,
                staging.scalars,
                staging.streams,
                done,
            )
            if done == staging.rows:
                return
            if done == write.REFUSED:
                staging.check_scalars()
            self.make_room()

    def cut(self, streams: Array) -> None:
        if self._sharings:  # The owner may go on to drop an episode, which writes.
            self._stop_sharing()
        episodes.cut_streams(self.tables.counters, self.tables.episodes, self.ledger.buckets, streams)

    def drop(self, number: int) -> None:
        episodes.drop_episode(self.tables, self.ledger, self.obs_layout.table, number)

    def take_closed(self) -> list[int]:
        """Return the episodes closed since the last call, oldest first. A ring reports none."""
        closed = []
        while (number := int(self._counters["last_closed"])) != NONE:
            closed.append(number)
            self._counters["last_closed"] = self.tables.episodes["link"][number]
        return closed[::-1]

    def entries(self, number: int) -> Array:
        """Return a view of an episode's live index entries, ENTRY [steps]."""
        start, first, length, *_ = self.tables.episodes[number].item()
        return self.tables.index[start + first : start + length]

    def locate(self, positions: Array) -> tuple[Array, Array, Array]:
        """Return the slot, episode and time, each int64 [B], of steps named by ring id or by slot."""
        slots, numbers, times = np.empty((3, len(positions)), np.int64)
        gather.locate(self.tables, positions, slots, numbers, times)
        return slots, numbers, times

    def observations(self, layout: Layout, numbers: Array, times: Array) -> Nested:
        """Return observation `times` [N] of episodes `numbers` [N], or the part that `layout` covers."""
        block, views = layout.allocate(times.shape, len(times))
        gather.gather_observations(self.tables, layout.table, numbers, times, block)
        return layout.build(views)[0]

    def payloads(self, slots: Array) -> list[Nested]:
        """Return the actions and the extras [N, ...] stored in `slots` [N]."""
        layout = self.payload_layout
        block, views = layout.allocate(slots.shape, len(slots))
        gather.gather_payloads(self.tables, layout.table, slots, np.empty_like(slots), block)
        return layout.build(views)

    @contextmanager
    def released_on_error(self) -> Iterator[None]:
        """Remove a new store's files at once if it is not going to be used."""
        try:
            yield
        except BaseException:
            for column in self._columns.values():
                column.release()
            raise

    def make_room(self) -> None:
        """Grow whichever table stopped a write."""
        counters, slots = self._counters, len(self.tables.slots)
        if counters["is_ring"] and counters["added"] % slots >= counters["usable_slots"]:
            usable = min(slots, int(counters["added"] % slots) + _RESERVED_AT_ONCE // self._step_bytes + 1)
            self._columns["slots"].reserve(usable)
            self._columns["frames"].reserve(usable)
            counters["usable_slots"] = usable
        elif not counters["is_ring"] and counters["spare_slots"] == 0:
            self.grow_slots(_grown(slots))
        elif counters["free_episode"] == NONE:
            self._grow_episodes()
        elif counters["spare_rows"] < 2:
            rows = len(self.tables.wholes)
            self._grow_columns(["wholes"], _grown(rows))
            self._add_spares("spare_rows", rows, _grown(rows))
        else:
            self._compact_index()

    def grow_slots(self, rows: int) -> None:
        """Give a store that is no ring this many slots in all."""
        before = len(self.tables.slots)
        self._grow_columns(["slots", "frames"], rows)
        self._add_spares("spare_slots", before, rows)

    def before_fork(self) -> None:
        """The system copies RAM for a child, but mapped files would be shared. So the next writer copies them."""
        if self._directory is not None and not (self._sharings and self._sharings[-1].is_counting()):
            self._sharings.append(Sharing())

    def _stop_sharing(self) -> None:
        if os.getpid() != self._files_made_in or any(sharing.has_others() for sharing in self._sharings):
            copies = {}
            for name, column in self._columns.items():
                rows = len(column.array)
                used = int(self._counters["usable_slots"]) if self.is_ring and name != "wholes" else rows
                copies[name] = self._copied(name, rows, used)
            self._replace_columns(copies)
            self._files_made_in = os.getpid()
        self._sharings = []

    def _check_capacity(self, capacity: int, selector_bytes: int) -> None:
        in_ram = _INDEX_BYTES_PER_STEP + selector_bytes
        if self._directory is None:
            advice = "Lower it, set frame_stack for stacked frames, or map the columns to disk with directory=."
            check_fits_in_memory(capacity, capacity * (in_ram + self._step_bytes), advice)
        else:
            check_fits_in_memory(capacity, capacity * in_ram, "The index stays in memory even with directory=.")
        if capacity > MAX_CAPACITY:
            raise ValueError(f"capacity: expected at most {MAX_CAPACITY:,}, got {capacity:,}")

    def _column(self, name: str, rows: int, width: int, dtype: DTypeLike) -> Column:
        if self._directory is None:
            return Column(rows, width, dtype)
        column = MappedColumn(rows, width, dtype, self._directory, name)
        if os.getpid() != self._made_in:  # A forked child usually exits without cleaning up.
            column.release()
        return column

    def _copied(self, name: str, rows: int, used: int) -> Column:
        """Return a new column of `rows` rows, the first `used` of which can be written and hold the old ones."""
        old = self._columns[name].array[:used]
        column = self._column(name, rows, old.shape[1], old.dtype)
        column.reserve(used)
        column.array[: len(old)] = old
        return column

    def _replace_columns(self, columns: dict[str, Column]) -> None:
        self.tables = self.tables._replace(**{name: column.array for name, column in columns.items()})
        self._columns |= columns

    def _grow_columns(self, names: list[str], rows: int) -> None:
        self._replace_columns({name: self._copied(name, rows, rows) for name in names})

    def _add_spares(self, name: str, begin: int, end: int) -> None:
        """Put the new rows under those already on a stack of the ledger."""
        spare, stack = int(self._counters[name]), np.zeros(end, np.int32)
        stack[: end - begin] = np.arange(end - 1, begin - 1, -1)
        stack[end - begin : end - begin + spare] = getattr(self.ledger, name)[:spare]
        self.ledger = self.ledger._replace(**{name: stack})
        self._counters[name] += end - begin

    def _grow_episodes(self) -> None:
        before = len(self.tables.episodes)
        table = aligned_zeros((_grown(before),), EPISODE)
        table[:before] = self.tables.episodes
        table["link"][before:] = np.append(np.arange(before + 1, len(table)), NONE)
        buckets = np.full(len(table), NONE, np.int32)
        episodes.rehash(table, buckets)
        self.tables, self.ledger = self.tables._replace(episodes=table), self.ledger._replace(buckets=buckets)
        self._counters["free_episode"] = before

    def _compact_index(self) -> None:
        table, held = self.tables.episodes, int(self._counters["held"])
        open_episodes = table[table["state"] == OPEN]
        slack = int(((open_episodes["length"] - open_episodes["first"]) // 4 + episodes.MIN_BLOCK).sum())
        # Free space in proportion to the work done here keeps the cost per added step constant.
        index = np.empty(held + slack + max(held // 2, len(table), 32 * episodes.MIN_BLOCK), ENTRY)
        try:
            self._counters["index_top"] = len(index)
            self._counters["index_top"] = episodes.compact_index(table, self.tables.index, index)
        finally:
            self.tables = self.tables._replace(index=index)


def _grown(size: int) -> int:
    return size + size // 2 + 8
