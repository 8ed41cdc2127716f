"""Gumbel tree search (Danihelka et al. 2022) over the trees of many games at once.

A simulation is `descend`, one step of the games and one pass of the network, then `expand`.
"""

import math
from typing import NamedTuple

import numpy as np

from relive.core.jit import inline, kernel
from relive.core.nested import Array

NONE = -1
"""No node; as a player, the game is over."""
_VISIT_OFFSET = 50
"""The paper's c_visit."""
_UNLIKELY = -60.0


class Tree(NamedTuple):
    """N nodes, `size` for each game, of which the first is its root. A node's legal moves are its `edges`."""

    size: int
    gamma: float
    trust: float
    return_scale: float
    parent: Array
    player: Array
    visits: Array
    edges: Array
    move: Array
    """[N, edges]."""
    child: Array
    """[N, edges]."""
    log_prior: Array
    """[N, edges]."""
    reward: Array
    """[N, players], of the move that led to the node."""
    estimate: Array
    """[N, players], the network's values."""
    value: Array
    """[N, players], the mean of the simulations so far."""
    noise: Array
    """[games, edges], on the logits at the root."""
    scores: Array
    """[edges], scratch."""


@inline
def _edge_value(tree: Tree, child: int, player: int) -> float:
    return tree.reward[child, player] + tree.gamma * tree.value[child, player]


@inline
def _score_edges(tree: Tree, node: int) -> None:
    """Fill `scores` with the logits of the improved policy. An edge that was never tried gets the node's own value."""
    player = tree.player[node]
    most_visits = 0
    tried_prior = tried_value = 0.0
    for edge in range(tree.edges[node]):
        child = tree.child[node, edge]
        if child != NONE:
            prior = math.exp(max(tree.log_prior[node, edge], _UNLIKELY))
            tried_prior += prior
            tried_value += prior * _edge_value(tree, child, player)
            most_visits = max(most_visits, tree.visits[child])
    untried = float(tree.estimate[node, player])
    if tried_prior:
        untried += (tried_value / tried_prior - untried) * (1 - 1 / tree.visits[node])
    weight = (_VISIT_OFFSET + most_visits) * tree.trust
    for edge in range(tree.edges[node]):
        child = tree.child[node, edge]
        value = untried if child == NONE else _edge_value(tree, child, player)
        tree.scores[edge] = tree.log_prior[node, edge] + weight * value


@inline
def _improve_policy(tree: Tree, node: int) -> None:
    """Fill `scores` with the probabilities of the improved policy."""
    _score_edges(tree, node)
    scores, count = tree.scores, tree.edges[node]
    highest, total = -np.inf, 0.0
    for edge in range(count):
        highest = max(highest, scores[edge])
    for edge in range(count):
        scores[edge] = math.exp(max(scores[edge] - highest, _UNLIKELY))
        total += scores[edge]
    for edge in range(count):
        scores[edge] /= total


@inline
def _visits_of(tree: Tree, node: int, edge: int) -> int:
    child = tree.child[node, edge]
    return 0 if child == NONE else tree.visits[child]


@inline
def _best_at_root(tree: Tree, game: int, visits: int) -> int:
    """Return the best edge among those with this many visits, which sequential halving has kept so far."""
    root = game * tree.size
    _score_edges(tree, root)
    best, best_score = 0, -np.inf
    for edge in range(tree.edges[root]):
        score = tree.scores[edge] + tree.noise[game, edge]
        if _visits_of(tree, root, edge) == visits and score > best_score:
            best, best_score = edge, score
    return best


@inline
def _most_owed(tree: Tree, node: int) -> int:
    """Return the edge whose share of the visits falls furthest short of the improved policy."""
    _improve_policy(tree, node)
    best, best_score = 0, -np.inf
    for edge in range(tree.edges[node]):
        score = tree.scores[edge] - _visits_of(tree, node, edge) / tree.visits[node]
        if score > best_score:
            best, best_score = edge, score
    return best


@inline
def _back_up(tree: Tree, leaf: int) -> None:
    """Count a visit to each node above a leaf, and take the leaf's value into their means."""
    node = tree.parent[leaf]
    while node != NONE:
        tree.visits[node] += 1
        node = tree.parent[node]
    for player in range(tree.value.shape[1]):
        child, outcome = leaf, float(tree.estimate[leaf, player])
        while tree.parent[child] != NONE:
            node = tree.parent[child]
            outcome = tree.reward[child, player] + tree.gamma * outcome
            tree.value[node, player] += (outcome - tree.value[node, player]) / tree.visits[node]
            child = node


@kernel
def descend(tree: Tree, games: int, simulation: int, schedule: Array, found: Array) -> int:
    """Find an untried move in each tree. Fill `found` [3, games] with parents, moves and new nodes; return how many.

    `schedule` [considered moves + 1, simulations] says how many visits the root's next edge has had so far.
    """
    count = 0
    for game in range(games):
        node = game * tree.size
        new = node + 1 + simulation
        edge = _best_at_root(tree, game, schedule[min(tree.edges[node], len(schedule) - 1), simulation])
        child = tree.child[node, edge]
        while child != NONE and tree.player[child] != NONE:
            node = child
            edge = _most_owed(tree, node)
            child = tree.child[node, edge]
        if child != NONE:  # The game is over there, so nothing needs evaluating.
            tree.visits[child] += 1
            _back_up(tree, child)
            continue
        tree.child[node, edge] = new
        tree.parent[new] = node
        found[0, count], found[1, count], found[2, count] = node, tree.move[node, edge], new
        count += 1
    return count


@kernel
def expand(tree: Tree, nodes: Array, players: Array, rewards: Array, legal: Array, output: Array) -> None:
    """Fill in new nodes [n] and back their values up. `legal` is [n, moves], and `output` [n, moves + players]."""
    moves, seats = legal.shape[1], tree.value.shape[1]
    for row, node in enumerate(nodes):
        player = tree.player[node] = players[row]
        tree.visits[node] = 1
        for seat in range(seats):
            tree.reward[node, seat] = tree.return_scale * rewards[row, seat]
            estimate = 0.0 if player == NONE else output[row, moves + (seat - player) % seats]
            tree.value[node, seat] = tree.estimate[node, seat] = estimate
        count, highest = 0, -np.inf
        for move in range(0 if player == NONE else moves):
            if legal[row, move]:
                tree.move[node, count] = move
                tree.child[node, count] = NONE
                highest = max(highest, output[row, move])
                count += 1
        # Only differences between a node's priors matter, so they need not add up to 1.
        for edge in range(count):
            tree.log_prior[node, edge] = output[row, tree.move[node, edge]] - highest
        tree.edges[node] = count
        _back_up(tree, node)


@kernel
def conclude(tree: Tree, chosen: Array, policy: Array, value: Array, move_values: Array) -> None:
    """Fill in the fields of a `SearchResult` that have these names. `chosen` is its `move`.

    The root's visits go to poor moves too, so its value weighs the tried moves by the improved policy instead.
    """
    for game in range(len(chosen)):
        root = game * tree.size
        most_visits, tried = 0, 0.0
        _improve_policy(tree, root)
        for edge in range(tree.edges[root]):
            tried += tree.scores[edge] * (tree.child[root, edge] != NONE)
        for edge in range(tree.edges[root]):
            move, child = tree.move[root, edge], tree.child[root, edge]
            policy[game, move] = tree.scores[edge]
            most_visits = max(most_visits, _visits_of(tree, root, edge))
            for player in range(0 if child == NONE else tree.value.shape[1]):
                move_values[game, move, player] = _edge_value(tree, child, player)
                value[game, player] += tree.scores[edge] / tried * move_values[game, move, player]
        chosen[game] = tree.move[root, _best_at_root(tree, game, most_visits)]
