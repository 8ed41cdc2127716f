"""Whether the past helps to predict the future, which shows that an observation leaves something out."""

import numpy as np
import torch
from gymnasium import Space
from scipy.special import ndtri

from relive.core.nested import Array
from relive.nets.encoders import Encoder
from relive.nets.mlp import MLP
from relive.nets.optimizer import Adam
from relive.spaces.codec import ActionCodec
from relive.train.auto.probe import Play

_FEWEST_STEPS = 500
_LARGEST_OBSERVATION = 2_000
_STEPS_BACK = 8
_MOST_FEATURES = 32
_UPDATES, _BATCH_SIZE, _WIDTH, _RATE = 400, 128, 64, 5e-3
_UPDATES_BETWEEN_TESTS = 50


def gain_from_the_past(play: Play, observation_space: Space[object], codec: ActionCodec) -> float:
    """Return the share of the variance, of the reward or of the next observation, that only earlier steps explain.

    Two small networks predict both: one from the observation and the action, and one that also sees the steps before.
    """
    steps = play.steps
    encoder = Encoder(observation_space, convolutions=False)
    if len(steps.reward) < _FEWEST_STEPS or encoder.size > _LARGEST_OBSERVATION:
        return 0.0
    whole = encoder.numpy(steps.obs)
    now, after = _reduced(whole, encoder.numpy(steps.next_obs))
    choices = codec.choices(steps.action)
    flags = [choices[:, [position]] == np.arange(min(size, 32)) for position, size in enumerate(codec.sizes)]
    action = np.column_stack([*flags, codec.controls(steps.action)])
    present = _standardized(np.column_stack([whole, action]))
    targets = _standardized(np.column_stack([_ranked(steps.reward), after - now]))
    everything = np.column_stack([present, _standardized(_past(now, action, play.ends))])
    gain = _errors(present, targets) - _errors(everything, targets)
    varies = targets[:, 1:].any(0)
    return float(max(gain[0], gain[1:][varies].mean() if varies.any() else 0))


def _reduced(now: Array, after: Array) -> tuple[Array, Array]:
    """Return both [T, features] with few features. A random projection keeps the distances."""
    if now.shape[1] <= _MOST_FEATURES:
        return now, after
    projection = np.random.default_rng(0).standard_normal((now.shape[1], _MOST_FEATURES), np.float32)
    return now @ projection, after @ projection


def _past(now: Array, action: Array, ends: Array) -> Array:
    """Return, for each step, the last action and change, the observations before it, and its episode's first."""
    rows = np.arange(len(now))
    first = np.maximum.accumulate(np.where(np.append(True, ends[:-1]), rows, 0))
    before = [np.maximum(rows - back, first) for back in range(1, _STEPS_BACK + 1)]
    last_action = np.where((rows > first)[:, None], action[before[0]], 0)
    return np.column_stack([last_action, now - now[before[0]], *(now[each] for each in before), now[first]])


def _ranked(values: Array) -> Array:
    """Return normally distributed ranks, so that a few large rewards do not decide alone."""
    _, kind, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ndtri((counts.cumsum() - counts / 2)[kind] / len(values))


def _standardized(columns: Array) -> Array:
    spread = columns.std(0, dtype=float)
    return ((columns - columns.mean(0, dtype=float)) / np.where(spread > 0, spread, 1)).clip(-4, 4).astype(np.float32)


def _errors(inputs: Array, targets: Array) -> Array:
    """Return each target's lowest squared error on the last quarter of the rows, which the network never learns."""
    x, y, split = torch.from_numpy(inputs), torch.from_numpy(targets), len(inputs) * 3 // 4
    # The reward counts as much as all the features of the observation together.
    weights = torch.tensor([1.0] + [1 / (y.shape[1] - 1)] * (y.shape[1] - 1))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = MLP(x.shape[1], [_WIDTH, _WIDTH], y.shape[1])
        batches = torch.randint(split, (_UPDATES, _BATCH_SIZE))
    optimizer = Adam(network, weight_decay=0.1)
    lowest = y[split:].square().mean(0)
    for update, rows in enumerate(batches, 1):
        optimizer.minimize((weights * (network(x[rows]) - y[rows]).square()).mean(), _RATE)
        if update % _UPDATES_BETWEEN_TESTS == 0:
            with torch.no_grad():
                lowest = lowest.minimum((network(x[split:]) - y[split:]).square().mean(0))
    return lowest.numpy()
