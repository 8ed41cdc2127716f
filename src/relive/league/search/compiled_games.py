"""The simulator of a `CompiledGame`. A position is the bytes of its attributes."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from relive.core import nested
from relive.core.errors import NotFiniteError
from relive.core.nested import Array
from relive.envs.compiled import CompiledGame
from relive.envs.compiled.batch import open_batch
from relive.envs.compiled.buffers import Command, View, Word
from relive.envs.compiled.machine import MachineBatch
from relive.envs.compiled.turns import Turns, no_legal_move, require_players
from relive.league.games.table import Table
from relive.league.search.kernels.states import copy_states
from relive.league.search.simulator import Positions
from relive.spaces.masks import with_masks


def runs_compiled(table: Table) -> bool:
    """Say whether a table that was reset holds a compiled game, with nothing around it that a batch would leave out."""
    if type(table.env) is not Turns:
        return False
    rules = table.env.rules
    is_plain = type(rules).step is CompiledGame.step and type(rules).reset is CompiledGame.reset
    return is_plain and isinstance(rules._batch, MachineBatch)


class CompiledSimulator:
    def __init__(self, table: Table, width: int, slots: int, rng: np.random.Generator) -> None:
        self._rules: CompiledGame = table.env.rules
        batch = open_batch([_twin_of(self._rules, generator) for generator in rng.spawn(width)])
        assert isinstance(batch, MachineBatch)
        self._batch = batch
        self._buffers = batch.buffers
        self._buffers.selected[:] = True
        self._addresses, self._sizes = batch.state_parts()
        self._states = np.zeros((slots, self._sizes.sum()), np.uint8)
        self._all_legal = np.ones((width, table.env.action_space(None).n), np.int8)

    def start(self, slots: Array) -> Positions:
        self._run(Command.RESET, slots)
        count = len(slots)
        return self._positions(self._buffers.current, np.zeros(count, bool), np.zeros((count, self._rules.players)))

    def copy(self, slots: Array, tables: Sequence[Table]) -> None:
        addresses = np.concatenate([table.env.rules._batch.state_parts()[0] for table in tables])
        copy_states(addresses, self._sizes, self._states, slots, False)

    def step(self, parents: Array, moves: Array, children: Array) -> Positions:
        buffers, count = self._buffers, len(parents)
        copy_states(self._addresses, self._sizes, self._states, parents, True)
        buffers.actions[:count] = moves
        self._run(Command.STEP, children)
        is_over = buffers.terminated[:count] | buffers.truncated[:count]
        return self._positions(buffers.successor, is_over, buffers.reward[:count])

    def state(self, slot: int) -> bytes:
        return self._states[slot].tobytes()

    def _run(self, command: Command, slots: Array) -> None:
        self._batch.words[Word.COUNT] = len(slots)
        self._batch.run(command)
        copy_states(self._addresses, self._sizes, self._states, slots, False)

    def _positions(self, view: View, is_over: Array, reward: Array) -> Positions:
        rows = slice(len(is_over))
        player = view.info["player"][rows]
        legal = (self._all_legal if view.mask is None else view.mask)[rows]
        require_players(self._rules, player)
        if not (legal.any(1) | is_over).all():
            raise no_legal_move(self._rules)
        if not np.isfinite(reward).all():
            raise NotFiniteError(f"A reward of {type(self._rules).__name__} is not finite.")
        return Positions(with_masks(nested.take(view.obs, rows), legal), np.where(is_over, -1, player), reward)


def _twin_of(rules: CompiledGame, generator: np.random.Generator) -> CompiledGame:
    """Return a copy with a generator of its own, so that a search cannot foresee the real game's dice."""
    twin = object.__new__(type(rules))
    # Only arrays can be changed in place by the rules.
    arrays = {name: deepcopy(value) for name, value in vars(rules).items() if _is_writable_array(value)}
    vars(twin).update(vars(rules) | arrays | {"_batch": None})
    twin.np_random = generator
    return twin


def _is_writable_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.flags.writeable
