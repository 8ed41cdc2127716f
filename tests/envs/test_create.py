from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from relive.core import InputError
from relive.envs import VectorSource, create_env
from relive.envs.workers.worker import WorkerError
from tests.replay.model import assert_same
from tests.toys import Counter, Faulty


def zeros(obs, env_ids):
    return np.zeros(len(env_ids), np.int64)


def test_one_env_is_a_vector_env_in_this_process():
    envs = create_env("cartpole-v1")
    assert isinstance(envs, gym.vector.VectorEnv)
    assert (envs.num_envs, envs.metadata["relive_mode"]) == (1, "sync")


def test_workers_give_the_same_steps_as_this_process_and_each_env_its_own_seed():
    runs = []
    for mode in ("sync", "async"):
        with closing(VectorSource(create_env("CartPole-v1", 3, mode=mode, seed=7))) as source:
            steps = [source.collect(zeros) for _ in range(30)]
            runs.append(tuple((each.obs, each.next_obs, each.reward, each.terminated) for each in steps))
    assert_same(*runs)
    assert len(np.unique(runs[0][0][0], axis=0)) == 3


def test_neighbouring_seeds_share_no_env():
    first, second = (create_env("CartPole-v1", 4, seed=seed).reset()[0] for seed in (0, 1))
    assert len(np.unique(np.concatenate([first, second]), axis=0)) == 8


def test_auto_keeps_cheap_envs_here_and_sends_waiting_ones_to_workers():
    assert create_env("CartPole-v1", 16).metadata["relive_mode"] == "sync"
    with closing(create_env(partial(Counter, wait=0.02), 2)) as envs:
        assert envs.metadata["relive_mode"] == "async"


def test_each_env_gets_its_own_port():
    envs = create_env({"id": "tests.toys:Counter", "kwargs": {"port": "5000 + rank"}}, 3)
    assert envs.get_attr("port") == (5000, 5001, 5002)


def test_an_env_that_reuses_its_array_keeps_its_final_observation():
    envs = create_env(Counter)
    envs.reset()
    envs.step([0])
    obs, *_, info = envs.step([0])
    assert (obs.tolist(), info["final_obs"][0].tolist()) == ([[50]], [2])


@pytest.mark.parametrize("mode", ["sync", "async", "native"])
def test_too_few_actions_are_refused_at_once(mode):
    with closing(create_env("CartPole-v1", 4, mode=mode)) as envs:
        envs.reset()
        with pytest.raises(ValueError, match=r"\(4,\).*\(3,\)"):
            envs.step(np.zeros(3, np.int64))
        assert envs.step(np.zeros(4, np.int64))[1].tolist() == [1] * 4


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPol-v1", "Did you mean 'CartPole-v1'"),
        ({"id": "CartPole-v1", "kwargs": {"render_mod": None}}, "Did you mean 'render_mode'"),
        ({"id": "CartPole-v1", "wrappers": ["TimeLimt"]}, "Did you mean 'TimeLimit'"),
        ({"id": "Acrobot-v1", "mode": "native"}, "no native vector env"),
    ],
)
def test_a_wrong_name_gets_the_nearest_right_one(env, message):
    with pytest.raises(InputError, match=message):
        create_env(env)


def faulty(fault, **config):
    return VectorSource(create_env({"id": "tests.toys:Faulty", "mode": "async", "kwargs": fault, **config}, 2))


@pytest.mark.parametrize(("fault", "cause"), [("raise", "fell over"), ("exit", "status 3"), ("hang", "within 1 s")])
def test_a_failed_worker_is_restarted_and_its_episode_cut(fault, cause, tmp_path):
    with closing(faulty({"fault": fault, "marker": str(tmp_path / "failed")}, step_timeout=1)) as source:
        source.collect(zeros)
        source.collect(zeros)
        with pytest.warns(RuntimeWarning, match=cause):
            steps = source.collect(zeros)
        assert 1 in source.cut_env_ids
        assert 1 not in steps.env_ids
        assert source.collect(zeros).obs[1] == 0


@pytest.mark.filterwarnings("ignore:Restart")
def test_restarts_are_bounded():
    with closing(faulty({"fault": "raise"}, max_restarts=1)) as source, pytest.raises(WorkerError, match="fell over"):
        [source.collect(zeros) for _ in range(9)]


def test_a_nan_reward_names_its_env():
    source = VectorSource(create_env(partial(Faulty, "nan"), 2, mode="sync"))
    with pytest.raises(ValueError, match="reward of env 1"):
        [source.collect(zeros) for _ in range(3)]
