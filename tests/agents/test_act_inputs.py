import numpy as np
import pytest
from gymnasium.spaces import Discrete

from relive.agents import get_policy_class
from relive.core import InputError


@pytest.mark.parametrize("value", [-1, 1, 6])
def test_act_refuses_an_observation_outside_its_choices(value):
    dqn = get_policy_class("dqn")
    policy = dqn.policy_class(Discrete(4, start=2), Discrete(2), dqn.config_class(name="dqn"))
    assert policy.act(np.array([2, 5])).shape == (2,)
    with pytest.raises(InputError, match="outside its space"):
        policy.act(np.array([2, value]))
