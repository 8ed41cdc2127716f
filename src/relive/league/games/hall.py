"""Many tables that are played at once, some of them in worker processes."""

import pickle
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import cloudpickle
import numpy as np

from relive.config.loading import load_code
from relive.config.schema import Config
from relive.core import nested
from relive.core.errors import InputError, NotFiniteError
from relive.core.nested import Nested
from relive.envs.making.global_generators import seed_global_generators
from relive.envs.workers.sendable import keep_sendable
from relive.envs.workers.worker import Worker, stop_workers
from relive.league.games.game import Game
from relive.league.games.table import Arrival, Table

Moves = Mapping[Any, Nested]
_RECORDS = ("waiting", "returns", "last_rewards", "seen_at")


class Hall:
    """The tables of some ranks. This process keeps a share, and each of `league.workers` gets one."""

    def __init__(self, config: Config, game: Game, ranks: range) -> None:
        assert config.league is not None
        count = 0 if config.ray else min(config.league.workers, len(ranks) - 1)
        *shares, own = (share.tolist() for share in np.array_split(ranks, count + 1))
        self.tables: list[Table] = []
        self._workers: list[Worker] = []
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for share in shares:
                self._workers.append(worker := Worker(_Host()))
                worker.ask("open", (config.imports, config.code_paths), _packed(config, game), share)
                self.tables += [_RemoteTable(worker, rank) for rank in share]
            self.tables += [game.new_table(rank) for rank in own]
            for worker in self._workers:
                worker.reply()
            on_failure.pop_all()

    def seed(self, seed: int) -> None:
        """Seed `random` and `np.random`, for games that draw from them."""
        seed_global_generators(seed)
        for number, worker in enumerate(self._workers, 1):
            worker.ask("seed", seed + number)
            worker.reply()

    def play(self, moves: Sequence[tuple[Table, Moves]]) -> list[list[Arrival]]:
        """Play a turn at each of some tables."""
        if not self._workers:
            return [table.play(own) for table, own in moves]
        requests: dict[Worker, dict[int, Moves]] = {}
        for table, own in moves:
            if isinstance(table, _RemoteTable):
                requests.setdefault(table.worker, {})[table.rank] = own
        for worker, request in requests.items():
            worker.ask("play", request)
        here = {table: table.play(own) for table, own in moves if not isinstance(table, _RemoteTable)}
        there = {rank: report for worker in requests for rank, report in _reply(worker).items()}
        return [table.take(there[table.rank]) if isinstance(table, _RemoteTable) else here[table] for table, _ in moves]

    def close(self) -> None:
        stop_workers(self._workers)
        for table in self.tables:
            table.close()


class _RemoteTable(Table):
    """Mirrors the records of a table in a worker. It has no `env`."""

    def __init__(self, worker: Worker, rank: int) -> None:
        self.worker = worker
        self.rank = rank

    def reset(self, seed: int) -> None:
        self.worker.ask("reset", self.rank, seed)
        self.take(_reply(self.worker))

    def play(self, actions: Moves) -> list[Arrival]:
        self.worker.ask("play", {self.rank: actions})
        return self.take(_reply(self.worker)[self.rank])

    def take(self, report: dict[str, Any]) -> list[Arrival]:
        self._report = report
        vars(self).update({name: report[name] for name in (*_RECORDS, "infos")})
        return report["arrivals"]

    def state(self) -> Nested:
        return self._report["state"]

    def earnings(self) -> dict[Any, float]:
        return self._report["earnings"]

    def close(self) -> None:
        """The worker closes its tables as it stops."""


class _Host:
    """Holds a worker's tables."""

    def __init__(self) -> None:
        self._tables: dict[int, Table] = {}

    def open(self, code: tuple[Sequence[str], Sequence[str]], packed: bytes, ranks: list[int]) -> None:
        load_code(*code)
        self._settings, game = pickle.loads(packed)
        self._tables = {rank: game.new_table(rank) for rank in ranks}

    def seed(self, seed: int) -> None:
        seed_global_generators(seed)

    def reset(self, rank: int, seed: int) -> dict[str, Any]:
        self._tables[rank].reset(seed)
        return self._report(self._tables[rank], [])

    def play(self, moves: Mapping[int, Moves]) -> dict[int, dict[str, Any]] | NotFiniteError:
        try:
            return {rank: self._report(self._tables[rank], self._tables[rank].play(own)) for rank, own in moves.items()}
        except NotFiniteError as error:
            return error

    def close(self) -> None:
        for table in self._tables.values():
            table.close()

    def _report(self, table: Table, arrivals: list[Arrival]) -> dict[str, Any]:
        report = {name: getattr(table, name) for name in _RECORDS}
        report |= {"arrivals": arrivals, "infos": keep_sendable(table.infos)}
        # A game that has terminated need not have a state.
        if self._settings.central_critic and (table.waiting or not all(each.terminated for each in arrivals)):
            report["state"] = nested.copy(table.state())
        if self._settings.share_later_rewards:
            report["earnings"] = table.earnings()
        return report


def can_be_sent(game: Game) -> bool:
    """Say whether a worker could be given this game."""
    try:
        cloudpickle.dumps(game)
    except Exception:
        return False
    return True


def _packed(config: Config, game: Game) -> bytes:
    try:
        return bytes(cloudpickle.dumps((config.league, game)))
    except Exception as error:
        raise InputError(f"{game.name} cannot be sent to a worker ({error}). Set league.workers to 0.") from error


def _reply(worker: Worker) -> Any:
    if isinstance(reply := worker.reply(), NotFiniteError):
        raise reply
    return reply
