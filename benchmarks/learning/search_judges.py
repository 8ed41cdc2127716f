"""Outside judges of a policy that searches: perfect solvers, and OpenSpiel's MCTS."""

from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from relive.league.games.game import Game
from relive.league.games.scripted import PerfectTicTacToe
from relive.league.games.table import Table

PERFECT_SHARE = 0.7
MCTS_SIMULATIONS = 1_000


class Question(NamedTuple):
    """A Connect Four position in which some move gives away a win or a draw."""

    moves: list[int]
    right: list[int]


def solved_positions(count: int, seed: int) -> list[Question]:
    """Take them from games in which each move is perfect with probability 0.7, and otherwise random."""
    import bitbully

    solver, rng, questions = bitbully.BitBully(), np.random.default_rng(seed), []
    while len(questions) < count:
        board, moves = bitbully.Board(), []
        while not board.is_game_over():
            scores = solver.score_all_moves(board)
            best = max(scores.values())
            right = [move for move, score in scores.items() if np.sign(score) == np.sign(best)]
            if len(right) < len(scores):
                questions.append(Question(list(moves), right))
            perfect = [move for move, score in scores.items() if score == best]
            moves.append(int(rng.choice(sorted(perfect if rng.random() < PERFECT_SHARE else scores))))
            board.play(moves[-1])
    return questions[:count]


def error_rate(player: Any, game: Game, questions: list[Question]) -> float:
    """Return the share of the positions in which the player's move is not a right one."""
    tables, errors = [game.new_table(rank) for rank in range(100)], 0
    for first in range(0, len(questions), len(tables)):
        some = questions[first : first + len(tables)]
        for table, question in zip(tables, some, strict=False):
            table.reset(0)
            for move in question.moves:
                _play(table, move)
        chosen = _moves_of(player, game, tables[: len(some)])
        errors += sum(move not in question.right for move, question in zip(chosen, some, strict=True))
    return errors / len(questions)


def points_against_mcts(player: Any, game: Game, name: str, games: int, seed: int) -> float:
    """Return the share of the points, from both seats, against OpenSpiel's MCTS with its solver and random rollouts."""
    import pyspiel

    rules, points = pyspiel.load_game(name), 0.0
    with closing(game.new_table(0)) as table:
        for number in range(games):
            rollouts = pyspiel.RandomRolloutEvaluator(1, seed + number)
            bot = pyspiel.MCTSBot(rules, rollouts, 2.0, MCTS_SIMULATIONS, 1_000, True, seed + number, False)
            state, seat = rules.new_initial_state(), number % 2
            table.reset(0)
            while not state.is_terminal():
                move = _moves_of(player, game, [table])[0] if state.current_player() == seat else bot.step(state)
                state.apply_action(move)
                _play(table, move)
            assert not table.waiting, "OpenSpiel's game is over, and ours is not"
            points += (state.returns()[seat] + 1) / 2
    return points / games


def lost_lines(policy: Any, game: Game, *, perfect: bool = False) -> int:
    """Count the games of tic-tac-toe that a policy loses, from both seats, among all that an opponent can play."""
    table, solver = game.new_table(0), PerfectTicTacToe(*game.spaces[0])

    def losses(moves: list[int], seat: int) -> int:
        table.reset(0)
        for move in moves:
            _play(table, move)
        if not table.waiting:
            return table.returns[game.players[seat][0]] < 0
        if len(moves) % 2 == seat:
            return losses(moves + _moves_of(policy, game, [table]), seat)
        (obs,) = table.waiting.values()
        merit = solver.merit(obs["observation"][None].astype(bool))[0]
        replies = np.flatnonzero(merit == merit.max() if perfect else obs["action_mask"])
        return sum(losses([*moves, reply], seat) for reply in replies.tolist())

    return losses([], 0) + losses([], 1)


def _play(table: Table, move: int) -> None:
    table.play(dict.fromkeys(table.waiting, move))


def _moves_of(player: Any, game: Game, tables: list[Table]) -> list[int]:
    if hasattr(player, "act_at"):
        return player.act_at(tables).tolist()
    layout = game.layouts[0][0]
    obs = layout.zeros(len(tables))
    for row, table in enumerate(tables):
        layout.write(obs, row, *table.waiting.values())
    return player.act(obs).tolist()
