"""Each formula on an example worked by hand."""

import math

import numpy as np
import pytest
import torch
from torch import tensor

from relive.agents.allo import graph_energy, one_step_eigenvalues, orthonormality_error
from relive.agents.common.estimators import advantages
from relive.agents.common.formulas import double_q_target, huber, soft_target, td_error
from relive.agents.common.rollout import Rollout, split_into_chunks
from relive.agents.contrastive import log_probability_of_own_goal
from relive.agents.dqn import dueling_values
from relive.agents.ppo import clipped_surrogate
from relive.agents.reinforce import policy_gradient_loss


def test_double_q_values_the_choosers_action():
    assert double_q_target(tensor([1.0]), tensor([0.5]), tensor([[0.0, 9]]), tensor([[8.0, 4]])) == 3


def test_dueling_values_centre_the_advantages():
    assert dueling_values(tensor([[1.0, 3, 10]])).tolist() == [[9, 11]]


def test_huber_is_square_then_linear():
    assert huber(tensor([0.5, -3])).tolist() == [0.125, 2.5]


def test_a_td_error_is_never_broadcast():
    with pytest.raises(ValueError, match=r"\(2, 1\)"):
        td_error(torch.zeros(2, 1), torch.zeros(2))


def test_the_soft_target_takes_the_lower_critic_plus_entropy():
    assert soft_target(tensor([1.0]), tensor([0.5]), tensor([[6.0], [4]]), tensor([-1.0]), tensor(2.0)) == 4


def test_the_surrogate_clips_only_where_that_is_cautious():
    ratio, advantage = tensor([1.5, 1.5, 0.5, 0.5]), tensor([1.0, -1, 1, -1])
    assert clipped_surrogate(ratio.log(), advantage, 0.2) == pytest.approx(-(1.2 - 1.5 + 0.5 - 0.8) / 4)
    assert policy_gradient_loss(tensor([-1.0, -2]), tensor([2.0, -3])) == -2


@pytest.mark.parametrize(("gae_lambda", "expected"), [(0, [1, 0, 6]), (0.5, [1, 0, 6]), (1, [1, 0, 6])])
def test_no_estimator_reads_past_an_ending(gae_lambda, expected):
    reward, value, next_value = np.array([[1.0, 2, 3], [1, 2, 1], [2, 99, 8]])
    flags = np.array([False, True, False]), np.array([False, True, True])
    assert advantages(reward, value, next_value, *flags, 0.5, gae_lambda).tolist() == expected


@pytest.mark.parametrize(("gae_lambda", "first"), [(0, 1), (0.5, 2), (1, 3)])
def test_lambda_moves_from_one_step_td_to_monte_carlo(gae_lambda, first):
    reward, value, next_value = np.array([[1.0, 6], [1, 2], [2, 0]])
    assert (
        advantages(reward, value, next_value, np.array([False, True]), np.array([False, True]), 0.5, gae_lambda)[0]
        == first
    )


def add(rollout, streams, obs, ends):
    obs = np.array(obs)
    rollout.add({"stream": np.array(streams), "obs": obs, "next_obs": obs + 1, "ends": np.array(ends, bool)})


def test_a_rollout_sorts_uneven_streams_and_keeps_unfinished_episodes_back():
    rollout = Rollout()
    add(rollout, [7, 0], [70, 0], [0, 0])
    add(rollout, [0], [1], [1])
    add(rollout, [0, 7], [2, 71], [0, 0])
    assert rollout.take(finished_only=True)["obs"].tolist() == [0, 1]
    assert rollout.take(finished_only=True) is None
    rollout.cut([7])
    add(rollout, [7, 0], [72, 50], [0, 0])
    rest = rollout.take(finished_only=False)
    assert (rest["obs"].tolist(), rest["ends"].tolist()) == ([2, 50, 70, 71, 72], [1, 1, 0, 1, 1])


def test_chunks_never_span_two_trajectories():
    rows, mask = split_into_chunks(np.array([0, 0, 1, 1, 0, 1], bool), 2)
    assert [row[kept].tolist() for row, kept in zip(rows, mask, strict=True)] == [[0, 1], [2], [3], [4, 5]]


def test_the_laplacian_terms():
    values = tensor([[1.0, 1], [1, -3]], requires_grad=True)
    assert graph_energy(values, torch.ones(2, 2)).tolist() == [0, 4]
    error = orthonormality_error(values)
    assert error.tolist() == [[0, 0], [-1, 4]]
    assert torch.autograd.grad(error[1, 0], values)[0].tolist() == [[0, 0.5], [0, 0.5]]
    # Persistence 0.5 a step is 0.5 * 0.5 / (1 - 0.25) = 1/3 over geometric gaps with gamma 0.5.
    assert one_step_eigenvalues(np.array([0, 2 / 3]), 0.5) == pytest.approx([0, 0.5])


def test_a_goals_chance_is_a_softmax_over_squared_distances():
    chances = log_probability_of_own_goal(tensor([[0.0], [3]]), tensor([[1.0], [2]])).exp()
    assert chances.tolist() == pytest.approx([1 / (1 + math.exp(-3))] * 2)
