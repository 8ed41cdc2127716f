import numpy as np

from examples.single_file_dqn import train


def test_the_single_file_dqn_learns():
    returns = train(6_000)
    assert np.mean(returns[-5:]) > 3 * np.mean(returns[:20])
