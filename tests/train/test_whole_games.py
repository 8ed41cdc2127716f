from contextlib import closing

import gymnasium as gym

from relive import load_config
from relive.train.sources.envs import Envs


class Lives(gym.Wrapper):
    def __init__(self, env, terminal_on_life_loss=False):
        super().__init__(env)
        self.terminal_on_life_loss = terminal_on_life_loss


def test_a_wrapper_ends_episodes_at_a_lost_life_in_training_only():
    wrapper = {"name": f"{__name__}:Lives", "kwargs": {"terminal_on_life_loss": True}}
    envs = Envs(load_config({"env": {"id": "CartPole-v1", "mode": "sync", "isolate": False, "wrappers": [wrapper]}}))
    with closing(envs.for_evaluation(1)) as evaluation, closing(envs.for_training()) as training:
        assert list(evaluation.envs.get_attr("terminal_on_life_loss")) == [False]
        assert list(training.envs.get_attr("terminal_on_life_loss")) == [True]
