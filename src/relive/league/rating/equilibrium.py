"""The equilibrium mixture of a table of results."""

import numpy as np

from relive.core.nested import Array


def equilibrium_mixture(payoffs: Array) -> Array:
    """Return the probabilities [rows] that earn most against the worst column of `payoffs` [rows, columns].

    That is the row player's half of a Nash equilibrium of the zero-sum game. If there are several, it is one of them.
    """
    from scipy.optimize import linprog  # Slow to import, and training does not need it.

    rows, columns = payoffs.shape
    # The unknowns are the probabilities, and then what they are sure to earn.
    solution = linprog(
        c=np.append(np.zeros(rows), -1),
        A_ub=np.column_stack([-payoffs.T, np.ones(columns)]),
        b_ub=np.zeros(columns),
        A_eq=[np.append(np.ones(rows), 0)],
        b_eq=[1],
        bounds=[(0, None)] * rows + [(None, None)],
    )
    return np.maximum(solution.x[:rows], 0) + 0.0


def scores_with_guesses(results: Array, row_elo: Array, column_elo: Array) -> Array:
    """Return the rows' mean scores [rows, columns] from wins, draws and losses [rows, columns, 3].

    Two that have not met get the score that their Elo ratings predict.
    """
    games = results.sum(2)
    predicted = 1 / (1 + 10 ** ((column_elo - row_elo[:, None]) / 400))
    return np.where(games, results @ (1, 0.5, 0) / np.maximum(games, 1), predicted)
