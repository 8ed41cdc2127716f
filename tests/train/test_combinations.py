"""Every agent with every source, as the table in docs/combinations.md promises."""

import os
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from pettingzoo import ParallelEnv

from relive import InputError, Trainer, load_config
from relive.agents import POLICY_REGISTRY
from relive.config.sections import RayConfig
from relive.core import Steps, nested
from relive.remote import GameClient, ServerError
from relive.remote.cluster.ray_session import ray_session
from relive.replay import ReplayBuffer
from tests.integrations.test_td3_example import has_learned, td3
from tests.league.search.helpers import self_play
from tests.remote.kept_actors import keeping_actors

ROOT = Path(__file__).parents[2]
CONTROL = Box(-1, 1, (1,))
OBSERVATIONS = Dict(columns=Box(-1, 1, (2, 2)), achieved_goal=CONTROL, desired_goal=CONTROL)
ACTIONS = {"hybrid_dqn": Tuple([Discrete(2), CONTROL])} | dict.fromkeys(
    ("sac", "tqc", "sac_belief_seq", "contrastive"), CONTROL
)
STEPS = 32


def promised(table=0):
    lines = (ROOT / "docs" / "combinations.md").read_text("utf-8").split("## Curricula")[table].splitlines()
    (_, *sources), *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines if line[:2] == "| ")
    return {(agent, source): cell for agent, *cells in rows for source, cell in zip(sources, cells, strict=True)}


class Noise(gym.Env):
    """Shows noise for some steps."""

    observation_space = OBSERVATIONS

    def __init__(self, agent, length=4):
        self.length = length
        self.action_space = ACTIONS.get(agent, Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), self.np_random.random(), self.time == self.length, False, {}

    def observe(self):
        return {key: self.np_random.random(part.shape, np.float32) for key, part in OBSERVATIONS.items()}


class NoiseGame(ParallelEnv):
    possible_agents = ("left", "right")
    metadata = {"name": "noise"}  # noqa: RUF012

    def __init__(self, agent, length=4):
        self.env = Noise(agent, length)

    def observation_space(self, player):
        return OBSERVATIONS

    def action_space(self, player):
        return self.env.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return tuple(dict.fromkeys(self.agents, part) for part in self.env.reset(seed=seed))

    def step(self, actions):
        result = self.env.step(actions["left"])
        if result[2]:
            self.agents = []
        return tuple(dict.fromkeys(self.possible_agents, part) for part in result)


class NoiseSource(Noise):
    def __init__(self, agent):
        super().__init__(agent)
        self.obs, _ = self.reset(seed=0)

    def collect(self, choose_actions):
        batched = partial(nested.map_leaves, lambda leaf: np.array([leaf]))
        obs, env_ids = batched(self.obs), np.arange(1)
        action = choose_actions(obs, env_ids)
        next_obs, reward, terminated, _, _ = self.step(action)
        self.obs = self.reset()[0] if terminated else next_obs
        return Steps(obs, action, [reward], batched(next_obs), [terminated], [False], env_ids)


def data_set(agent, file):
    env, buffer = Noise(agent), ReplayBuffer(100)
    for seed in range(8):
        obs, terminated = env.reset(seed=seed)[0], False
        while not terminated:
            next_obs, reward, terminated, _, _ = env.step(action := env.action_space.sample())
            buffer.add_step(obs, action, reward, next_obs, terminated, False)
            obs = next_obs
    buffer.save(file)
    return str(file)


def play(agent, port):
    """Play until the server stops."""
    env = Noise(agent)
    with suppress(ServerError, OSError), GameClient("127.0.0.1", port, reconnect_seconds=0, timeout=120) as client:
        while True:
            action = client.reset(env.reset()[0])
            while action is not None:
                action = client.step(*env.step(action)[:3])


def open_run(agent, source, folder, steps, **overrides):
    settings = {"name": agent, "hidden": [8]}
    if agent not in ("mmd", "ppo", "reinforce"):
        settings |= {"learning_starts": 8, "batch_size": 4}
    train = {"total_timesteps": steps, "update_frequency": 8, "eval_episodes": 0, "tensorboard": False}
    config = {"agent": settings, "train": train, "env": {"mode": "sync"}}
    if source == "offline":
        config["offline"] = {"path": data_set(agent, folder / "data.relive"), "updates": steps // 8}
    if source == "server":
        config["server"] = {"port": 0, "throttle_games": True, "max_backlog": 1}
    if "league" in source:
        config["league"] = {"alternation_steps": 16}
    if "ray" in source:
        config["ray"] = {"actors": 1, "block_steps": 8}
    env = partial(NoiseGame if "league" in source else Noise, agent)
    feed = {"source": NoiseSource(agent)} if source == "source=" else {"env": env}
    return Trainer(load_config(config, overrides), folder / "run", resume=steps > STEPS, **feed)


def train(agent, source, folder, steps):
    """Return the counts of updates at the start and at the end."""
    with open_run(agent, source, folder, steps) as run:
        before = run.agent.updates
        if source == "server":
            threading.Thread(target=play, args=(agent, run.source.port), daemon=True).start()
        run.train()
        assert run.is_finished
        return before, run.agent.updates


@pytest.fixture(scope="module")
def ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "src")]))
        with ray_session(RayConfig()) as ray, keeping_actors(ray):
            yield ray


def test_the_table_has_every_built_in_agent():
    built_in = {name for name, cls in POLICY_REGISTRY.items() if cls.__module__.startswith("relive.")}
    built_in -= {"alphazero"}
    assert {agent for agent, _ in promised()} == set(map(POLICY_REGISTRY.canonical, built_in))


@pytest.mark.parametrize(("agent", "source"), sorted(promised(), key=lambda cell: cell[1] == "ray"))
def test_an_agent_trains_and_resumes_or_is_refused(agent, source, tmp_path, request):
    if promised()[agent, source] == "refused":
        with pytest.raises(InputError, match=f"{source}: {agent} "):
            open_run(agent, source, tmp_path, STEPS)
        return
    # Only the middle part of such a run is in Ray, so it moves there and back.
    cheap_source = "env" if source == "ray" else source
    if source == "ray":
        request.getfixturevalue("ray")
    _, first = train(agent, cheap_source, tmp_path, STEPS)
    resumed, second = train(agent, source, tmp_path, 3 * STEPS)
    assert 0 < first == resumed < second
    with open_run(agent, cheap_source, tmp_path, 4 * STEPS) as run:
        assert run.agent.updates == second


@pytest.mark.parametrize("source", [source for _, source in promised(1)])
def test_a_curriculum_changes_the_env_or_is_refused(source, tmp_path, request):
    stages = [{"kwargs": {"length": 2}, "until_steps": 16}]
    if promised(1)["Stages", source] == "refused":
        with pytest.raises(InputError, match=f"curriculum: .*`{source}`"):
            open_run("dqn", source, tmp_path, STEPS, curriculum=stages)
        with open_run("dqn", source, tmp_path, STEPS) as run, pytest.raises(InputError, match=f"`{source}`"):
            run.set_env_kwargs(length=2)
        return
    if source == "ray":
        request.getfixturevalue("ray")
    run = open_run("ppo", source, tmp_path, STEPS, curriculum=stages)
    lengths = [(report.metrics["curriculum/stage"], report.metrics["mean_length"]) for report in run.steps()]
    assert lengths == [(1, 2), (2, 4)]


def test_a_league_in_ray_learns_between_rounds_and_keeps_what_it_received(ray, tmp_path):
    overrides = {"ray.block_steps": 20, "train.log_interval": 4, "league.alternation_steps": 1_000}
    run, updates = open_run("dqn", "league in ray", tmp_path, STEPS, **overrides), {}
    for report in run.steps():
        updates[report.env_steps] = report.metrics["updates"]
        if report.env_steps == 24:
            break
    assert updates == {4: 0, 8: 0, 12: 0, 16: 0, 20: 2, 24: 2}
    assert run.env_steps == len(run.agent.buffer) == STEPS


def test_an_agent_from_outside_the_package_learns_from_a_ray_actor(ray, tmp_path):
    td3(tmp_path, {"ray.actors": 1, "ray.block_steps": 8}).train()
    assert has_learned(tmp_path)


def test_a_search_trains_in_ray_and_resumes_without_it(ray, tmp_path):
    with self_play(tmp_path, ray={"actors": 1, "block_steps": 64}) as run:
        run.train()
        assert run.agent.updates > 10
        assert run.agent.buffer.sample(8).extras["search_value"].shape == (8, 2)
    with self_play(tmp_path, resume=True, ray=None, train__total_timesteps=1_000) as resumed:
        resumed.train()
        assert resumed.agent.updates > run.agent.updates


@pytest.mark.parametrize("source", ["env", "source=", "offline", "server"])
def test_a_search_takes_no_other_source(source, tmp_path):
    with pytest.raises(InputError, match=r"league|self-play"):
        open_run("alphazero", source, tmp_path, STEPS)
