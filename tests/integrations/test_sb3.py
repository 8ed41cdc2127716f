from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from relive.integrations.sb3 import PrioritizedDQN, SB3ReplayBuffer
from tests.toys import UNIT, AlwaysPays, Counter, Cue

SMALL = {"learning_rate": 0.003, "learning_starts": 50, "batch_size": 32, "seed": 0}
NESTED = spaces.Dict(a=UNIT, b=spaces.Discrete(2))


def ours(**options):
    return {"replay_buffer_class": SB3ReplayBuffer, "replay_buffer_kwargs": options}


def as_set(samples):
    samples = samples._replace(discounts=samples.discounts * (1 - samples.dones))
    return set(
        map(tuple, torch.cat([part.float() for part in samples if part is not None], 1).numpy().round(3).tolist())
    )


@pytest.mark.parametrize("truncates", [False, True])
def test_samples_equal_those_of_its_own_n_step_buffer(truncates):
    found = []
    for options in ({"n_steps": 3}, ours(n_steps=3, gamma=0.5, seed=0)):
        env = make_vec_env(lambda: TransformObservation(Counter(5, truncates), np.copy, None), 2)
        model = DQN("MlpPolicy", env, gamma=0.5, train_freq=1, **SMALL, **options).learn(30)
        found.append(model.replay_buffer.sample(2_000))
    assert [(part.shape, part.dtype) for part in found[0]] == [(part.shape, part.dtype) for part in found[1]]
    assert as_set(found[0]) == as_set(found[1])


def test_dqn_learns_from_dict_observations_with_n_steps(tmp_path):
    model = DQN("MultiInputPolicy", Cue(NESTED), **SMALL, **ours(n_steps=2, gamma=0.99)).learn(400)
    assert [
        model.predict({"a": np.float32([2 * cue - 1]), "b": np.array(cue)}, deterministic=True)[0] for cue in (0, 1)
    ] == [0, 1]
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer.size() == 400


def test_sac_bootstraps_through_time_limits():
    model = SAC("MlpPolicy", AlwaysPays(UNIT), gamma=0.8, tau=0.2, ent_coef=1e-4, **SMALL, **ours(n_steps=2, gamma=0.8))
    assert model.learn(300).critic(torch.ones(1, 1), torch.zeros(1, 1))[0].item() == pytest.approx(5, abs=0.3)


def test_normalised_rewards_are_summed_step_by_step():
    env = VecNormalize(make_vec_env(partial(Counter, 4)), clip_reward=0.5)
    samples = DQN("MlpPolicy", env, **SMALL, **ours(n_steps=2, gamma=1.0)).learn(40).replay_buffer.sample(99, env)
    assert set(samples.rewards.ravel().tolist()) == {0.5, 1.0}


def test_n_steps_without_gamma_is_refused():
    with pytest.raises(ValueError, match="gamma"):
        DQN("MlpPolicy", Cue(), **ours(n_steps=3))


@pytest.mark.filterwarnings("error:.*n_steps")
def test_the_prioritized_dqn_sets_priorities_and_reloads(tmp_path):
    options = {"gamma": 0.8, "n_steps": 2, "target_update_interval": 20, "replay_buffer_kwargs": {"alpha": 0.5}}
    model = PrioritizedDQN("MlpPolicy", AlwaysPays(spaces.Discrete(2)), **SMALL, **options).learn(1_000)
    buffer = model.replay_buffer.buffer
    assert model.q_net(torch.ones(1, 1)).max().item() == pytest.approx(5, abs=0.3)
    assert np.median(buffer.priorities(buffer.ids())) < 0.3
    model.save(tmp_path / "model")
    reloaded = PrioritizedDQN.load(tmp_path / "model").replay_buffer.buffer
    assert (reloaded.alpha, reloaded.n_step, reloaded.gamma) == (0.5, 2, 0.8)
