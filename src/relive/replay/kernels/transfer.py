"""Steps in the form that snapshots hold: each frame once, and nothing about where it lay."""

from relive.core.jit import kernel
from relive.core.nested import Array
from relive.replay.kernels.episodes import append_step, close_episode, find_open, has_room, open_episode, take_row
from relive.replay.kernels.memory import copy_bytes, row_address
from relive.replay.kernels.observations import store_whole, visit_observation
from relive.replay.kernels.tables import CUT, NONE, SLOT_WHOLE, TERMINATED, Ledger, Tables

# A step's flags. Each of the first two comes with one whole observation.
STARTS, IS_WHOLE, ENDS, TERMINATES = 1, 2, 4, 8
INCONSISTENT = -1


@kernel
def export_wholes(tables: Tables, obs_leaves: Array, numbers: Array, times: Array, out: Array) -> None:
    """Fill uint8 `out` [K, bytes] with observation `times` [K] of episodes `numbers` [K]."""
    for row in range(len(times)):
        visit_observation(tables, obs_leaves, tables.episodes[numbers[row]], times[row], out[row], 1, 0, False)


@kernel
def import_steps(
    tables: Tables,
    ledger: Ledger,
    obs_leaves: Array,
    streams: Array,
    flags: Array,
    rewards: Array,
    bonuses: Array,
    frames: Array,
    payloads: Array,
    wholes: Array,
    begin: int,
) -> int:
    """Append rows from `begin` on without evicting; return how far it got, or INCONSISTENT.

    `frames`, `payloads` [M, bytes] and `wholes` [K, bytes] are uint8; the other inputs are [M].
    """
    counters, used = tables.counters[0], 0
    for row in range(begin):
        used += (flags[row] & STARTS != 0) + (flags[row] & IS_WHOLE != 0)
    for row in range(begin, len(flags)):
        number = find_open(tables.episodes, ledger.buckets, streams[row])
        starts, is_whole = flags[row] & STARTS != 0, flags[row] & IS_WHOLE != 0
        is_full = counters.held == len(tables.slots)
        if is_full or starts != (number == NONE) or (is_whole and not counters.is_stacked):
            return INCONSISTENT
        if not has_room(tables, number):
            return row
        if starts:
            number = open_episode(tables, ledger, streams[row])
            head = row_address(tables.wholes, tables.episodes[number].head)
            store_whole(head, obs_leaves, 0, wholes[used], 1, 0)
            used += 1
        slot = append_step(tables, ledger, number, rewards[row], bonuses[row])
        copy_bytes(row_address(tables.frames, slot), row_address(frames, row), frames.shape[1])
        target = row_address(tables.slots, slot) + counters.header_bytes
        copy_bytes(target, row_address(payloads, row), payloads.shape[1])
        if is_whole:
            whole = take_row(counters, ledger.spare_rows)
            tables.slots[slot, SLOT_WHOLE] = whole
            time = tables.episodes[number].length
            store_whole(row_address(tables.wholes, whole), obs_leaves, time, wholes[used], 1, 0)
            used += 1
        if flags[row] & ENDS:
            state = TERMINATED if flags[row] & TERMINATES else CUT
            close_episode(counters, tables.episodes, ledger.buckets, number, state)
    return len(flags)
