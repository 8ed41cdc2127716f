import ipaddress
import os

import gymnasium as gym
import numpy as np
import psutil
import pytest

from relive.config.sections import RayConfig
from relive.core.errors import NotFiniteError
from relive.envs.workers.worker import WorkerError
from relive.remote.cluster.ray_session import LOCAL_ENVIRONMENT, ray_session, without_api_server
from tests.league.helpers import league
from tests.remote.kept_actors import keeping_actors
from tests.toys import Cue, Faulty
from tests.train.helpers import trainer

SETTINGS = {"ray__actors": 2, "ray__block_steps": 8, "train__eval_episodes": 0, "train__tensorboard": False}


class Stamped(gym.Env):
    """Shows its process, its rank and its count of steps, so that no two steps are alike."""

    observation_space, action_space = gym.spaces.Box(0, np.inf, (3,), np.float64), gym.spaces.Discrete(5)

    def __init__(self, rank=0):
        self.rank, self.steps = rank, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([os.getpid() % 1_000, self.rank, self.steps], float), {}

    def step(self, action):
        self.steps += 1
        return self.reset()[0], 1.0, False, False, {}


@pytest.fixture(scope="module")
def ray():
    """A cluster of two nodes with one CPU each, so that two actors cannot share a node."""
    with pytest.MonkeyPatch.context() as patch:
        paths = os.pathsep.join([os.getcwd(), os.path.abspath("src")])
        for name, value in {**LOCAL_ENVIRONMENT, "PYTHONPATH": paths}.items():
            patch.setenv(name, value)
        import ray
        from ray.cluster_utils import Cluster

        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        node = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": "127.0.0.1", "include_dashboard": False}
        with without_api_server():
            cluster = Cluster(initialize_head=True, head_node_args=node)
            cluster.add_node(**node)
        ray.init(cluster.address)
        with keeping_actors(ray):
            yield ray
        ray.shutdown()
        cluster.shutdown()


def test_a_local_cluster_stays_on_loopback_and_goes_away(tmp_path):
    before = psutil.Process().children(recursive=True)
    with trainer(tmp_path, **SETTINGS, ray__epsilon_ladder=True, train__total_timesteps=200) as run:
        started = [each for each in psutil.Process().children(recursive=True) if each not in before]
        addresses = [end.ip for each in started for c in each.net_connections() for end in (c.laddr, c.raddr) if end]
        assert addresses
        assert {ip for ip in addresses if not ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback} == set()
        assert not any("dashboard.py" in part for each in started for part in each.cmdline())
        assert run.train().env_steps >= 200
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(started, 20)[1])


def test_an_earlier_import_of_ray_does_not_open_the_cluster(monkeypatch):
    monkeypatch.setattr("os.environ", os.environ.copy())
    import ray

    constants, seen = ray._private.ray_constants, []
    monkeypatch.setattr(constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(ray, "init", lambda *_, **__: seen.append(constants.ENABLE_RAY_CLUSTER))
    with ray_session(RayConfig()):
        assert seen == [False]


def test_a_killed_actor_is_replaced_and_nothing_is_stored_twice(ray, tmp_path):
    options = {"train__total_timesteps": 10**6, "train__log_interval": 100, "replay__capacity": 10**6}
    options["agent__normalize_observations"] = False  # Running statistics would change the paused policy.
    run = trainer(tmp_path, env=Stamped, system__num_envs=4, replay__n_step=3, **SETTINGS, **options)
    slots = run.source.actors.slots
    nodes = [each.handle.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id()) for each in slots]
    assert len(set(ray.get(nodes))) == 2
    reports = run.steps()
    next(reports)
    ray.kill(slots[0].handle)
    with pytest.warns(UserWarning, match="actor 0 is restarted"):
        next(report for report in reports if report.metrics["ray/restarts"])
    run.control("pause")
    run.control("greedy", "on")
    on_their_way = run.env_steps + 2 * 4 * 8
    next(report for report in reports if report.env_steps > on_their_way + 200)
    reports.close()
    rows = run.agent.buffer.get(run.agent.buffer.ids())
    assert len(np.unique(rows.obs, axis=0)) == len(rows.obs) == run.env_steps
    assert (rows.obs[:, :2] == rows.next_obs[:, :2]).all()
    assert len(set(rows.obs[rows.obs[:, 1] == 0, 0])) == 2
    assert (rows.action[on_their_way:] == run.agent.policy.act(rows.obs[on_their_way:])).all()


def test_ppo_learns_and_resumes(ray, tmp_path):
    config = {
        "system": {"num_envs": 4},
        "agent": {"name": "ppo", "hidden": [16], "learning_rate": 0.01},
        "train": {"update_frequency": 64},
    }
    trainer(tmp_path, config, env=Cue, train__total_timesteps=640, **SETTINGS).train()
    report = trainer(tmp_path, config, env=Cue, resume=True, train__total_timesteps=1_280, **SETTINGS).train()
    assert (report.env_steps, report.mean_return > 0.9) == (1_280, True)


def test_a_league_plays_in_actors(ray, tmp_path):
    report = league(tmp_path, **SETTINGS).train()
    assert len(list(tmp_path.glob("snapshots/*"))) == 5
    assert report.metrics["updates"] > 0
    assert "league/elo" in report.metrics


@pytest.mark.parametrize(
    ("fault", "error", "cause"), [("nan", NotFiniteError, "env 1 is not finite"), ("raise", WorkerError, "fell over")]
)
def test_a_fault_in_an_actor_is_named(ray, tmp_path, fault, error, cause):
    run = trainer(tmp_path, env=Faulty, env__kwargs={"fault": fault}, env__max_restarts=0, **SETTINGS)
    with pytest.raises(error, match=cause):
        run.train()
