"""The compiled rollout against the step-by-step path."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from relive import Trainer, load_config
from relive.agents import DQN, POLICY_REGISTRY
from relive.core import nested
from relive.core.errors import NotFiniteError
from relive.core.steps import Steps
from relive.envs import VectorSource, create_env
from relive.envs.compiled import CompiledEnv
from relive.train.rounds import Rounds
from tests.replay.model import assert_same
from tests.train.helpers import rows_of, untimed


class Cards(CompiledEnv):
    """Observations of several kinds, a mask that moves, and an episode that ends in either way."""

    max_episode_steps = 7
    info_keys = ("turn",)

    def __init__(self, fault=0):
        super().__init__()
        self.observation_space = spaces.Dict(
            card=spaces.Discrete(4, start=2), pile=spaces.Box(0, 9, (2, 3), np.uint8), far=spaces.Box(0, 1e4, (2,))
        )
        self.action_space = spaces.Discrete(4, start=-1)
        self.fault, self.turn, self.card = fault, 0, 0

    def start(self):
        self.turn = 0
        self.card = self.np_random.integers(0, 4)

    def advance(self, action):
        if action + 1 == self.card:
            raise ValueError("a masked action")
        self.turn += 1
        if self.turn == self.fault:
            raise ValueError("the game fell over")
        self.card = self.np_random.integers(0, 4)
        return np.nan if self.turn == -self.fault else 1.0 * action, self.np_random.random() < 0.1

    def observe(self):
        pile = (np.arange(6).reshape(2, 3) + self.turn) % 10
        return {"card": self.card + 2, "pile": pile, "far": np.array([5e3 + self.turn, 5e3 - self.card])}

    def mask(self):
        return np.arange(4) != self.card


def small_encoder(space):
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.LayerNorm(8))


CARDS = f"{__name__}:Cards"
SNAKE = f"{Path(__file__).parents[2]}/examples/snake.py:Snake"
CASES = {
    "dqn": (CARDS, {"name": "dqn", "learning_starts": 0}),
    "ppo": (CARDS, {"name": "ppo"}),
    "ppo-continuous": ("relive/Pendulum-v1", {"name": "ppo", "normalize_observations": True, "initial_log_std": -0.5}),
    "ppo-hybrid": ("relive/Turret-v0", {"name": "ppo"}),
    "dqn-grid": (SNAKE, {"name": "dqn", "learning_starts": 0}),
    "ppo-own-encoder": ("relive/CartPole-v1", {"name": "ppo", "encoder": f"{__name__}:small_encoder"}),
    "sac": ("relive/Pendulum-v1", {"name": "sac", "learning_starts": 0, "hidden": [16]}),
}


def open_run(folder, env, agent, num_envs=4, resume=False, **overrides):
    train = {"total_timesteps": 600, "update_frequency": 100, "eval_episodes": 0, "log_interval": 200}
    config = {"env": {"id": env}, "system": {"num_envs": num_envs}, "agent": agent, "train": train}
    return Trainer(
        load_config(config, {key.replace("__", "."): x for key, x in overrides.items()}), folder, resume=resume
    )


def recorded(run):
    """Return a list that grows by the steps that the agent is given."""
    blocks, store = [], run.agent.store_block
    run.agent.store_block = lambda steps, sizes: blocks.append(steps) or store(steps, sizes)
    return blocks


@pytest.mark.parametrize("case", CASES)
def test_its_steps_are_those_of_plain_envs_given_the_same_actions(case, tmp_path):
    run = open_run(tmp_path, *CASES[case], **({"env__info_keys": ["turn"]} if case == "dqn" else {}))
    blocks = recorded(run)
    assert "compiled rollout" in run.source_info.summary
    run.train()
    assert [len(block.reward) for block in blocks] == [100] * 6
    steps = Steps.joined(blocks)
    plain = VectorSource(create_env(CASES[case][0], 4, mode="sync", seed=0), info_keys=run.config.env.info_keys)
    turns = [
        plain.collect(lambda *_, row=row: nested.take(steps.action, slice(row, row + 4))) for row in range(0, 600, 4)
    ]
    expected = Steps.joined(turns)
    for name in ("obs", "action", "reward", "next_obs", "terminated", "truncated", "env_ids"):
        assert_same(getattr(steps, name), getattr(expected, name))
    assert_same({key: steps.extras[key] for key in expected.extras}, expected.extras)


@pytest.mark.parametrize("case", ["dqn", "sac"])
def test_its_greedy_actions_are_the_policys(case, tmp_path):
    run = open_run(tmp_path, *CASES[case])
    blocks = recorded(run)
    for report in run.steps():
        if report.env_steps == 400:
            run.control("greedy", "on")
            run.control("pause")
            # The statistics would move on after the block.
            run.agent.add_to_normalizer = lambda obs: None
    assert case == "sac" or run.agent.policy.normalizer.is_active
    np.testing.assert_allclose(blocks[-1].action, run.agent.policy.act(blocks[-1].obs), atol=1e-5)


@pytest.mark.parametrize("case", ["ppo", "ppo-continuous", "ppo-hybrid", "ppo-own-encoder"])
def test_its_log_probabilities_are_the_policys(case, tmp_path):
    run = open_run(tmp_path, *CASES[case], train__total_timesteps=690)
    run.train()
    steps, policy = run.agent.take_steps(finished_only=False), run.agent.policy
    with torch.no_grad():
        log_prob, _ = run.agent.evaluate_actions(steps, policy.features(policy.tensors(steps.obs), None))
    np.testing.assert_allclose(steps.log_prob, log_prob, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_it_draws_actions_as_the_agent_does(case, tmp_path):
    env, agent = CASES[case]
    changes = {"agent__epsilon": 0.4} if agent["name"] == "dqn" else {}
    run = open_run(tmp_path, env, agent, 64, **changes, train__total_timesteps=12_800, train__log_interval=12_800)
    with torch.no_grad():
        network = getattr(run.agent.policy, "actor", None) or run.agent.policy.network
        network.mlp.layers[-1].bias += torch.linspace(-1, 1, len(network.mlp.layers[-1].bias))
    run.control("pause")
    run.agent.add_to_normalizer = lambda obs: None
    blocks = recorded(run)
    run.train()
    steps = Steps.joined(blocks)
    again = run.agent.select_action(steps.obs)
    for (_, ours), (_, theirs) in zip(
        nested.named_leaves(steps.action, ""), nested.named_leaves(again, ""), strict=True
    ):
        for edge in np.quantile(theirs, [0.1, 0.3, 0.5, 0.7, 0.9]):
            assert np.mean(ours <= edge) == pytest.approx(np.mean(theirs <= edge), abs=0.025)


def test_threads_take_the_same_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("relive.core.threads.WORK_FOR_A_SHARD", 1)
    steps = []
    for threads in (1, 3):
        run = open_run(
            tmp_path / str(threads), *CASES["ppo"], 100, system__threads=threads, train__update_frequency=10**4
        )
        blocks = recorded(run)
        run.train()
        steps.append(Steps.joined(blocks))
    assert len(run._feed.blocks.actor._passes) == 3
    for name in Steps.__slots__:
        assert_same(*(getattr(each, name) for each in steps))


def test_a_seed_repeats_and_a_run_resumes(tmp_path):
    for name in "ab":
        open_run(tmp_path / name, *CASES["dqn"]).train()
    assert untimed(rows_of(tmp_path / "a")) == untimed(rows_of(tmp_path / "b"))
    report = open_run(tmp_path / "a", *CASES["dqn"], resume=True, train__total_timesteps=800).train()
    assert (report.metrics["replay/size"], report.metrics["updates"]) == (800, 8)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("fault", "error", "text"), [(3, ValueError, "fell over"), (-3, NotFiniteError, r"env \d ")])
def test_a_fault_in_the_rules_is_raised(fault, error, text, threads, tmp_path, monkeypatch):
    monkeypatch.setattr("relive.core.threads.WORK_FOR_A_SHARD", 1)
    with pytest.raises(error, match=text):
        open_run(tmp_path, *CASES["ppo"], 64, env__kwargs={"fault": fault}, system__threads=threads).train()


def test_a_change_to_the_policy_hands_over_to_python(tmp_path):
    run = open_run(tmp_path, "relive/CartPole-v1", {"name": "dqn", "learning_starts": 0, "epsilon": 0})
    blocks = recorded(run)
    for report in run.steps():
        if report.env_steps == 400:
            run.agent.policy.network.register_forward_hook(lambda module, obs, q: q + torch.tensor([0, 1e6, 0]))
    assert Steps.joined(blocks).action[400:].all()


def test_a_policy_that_prepares_observations_itself_acts_on_them(tmp_path):
    run = open_run(tmp_path, "relive/CartPole-v1", {"name": "dqn", "learning_starts": 0, "epsilon": 0})
    run.agent.policy.normalized = lambda obs: np.sin(1000 * obs) * 100
    run.control("learning", "off")
    blocks = recorded(run)
    list(run.steps())
    steps = Steps.joined(blocks)
    assert (steps.action == run.agent.policy.act(steps.obs)).all()


def test_the_start_up_line_says_why_an_agent_acts_in_python(tmp_path):
    with open_run(tmp_path, "relive/CartPole-v1", {"name": "ppo", "gru_size": 4}) as run:
        assert "because the agent has an expert or a memory" in run.source_info.summary


@pytest.mark.parametrize(("case", "envs", "frequency"), [("dqn", 2, 4), ("dqn", 4, 2), ("sac", 1, 1)])
def test_rounds_in_a_row_give_the_same_run_as_one_by_one(case, envs, frequency, tmp_path, monkeypatch):
    env, agent = CASES[case]
    train = {"total_timesteps": 440, "update_frequency": frequency, "log_interval": 220, "eval_episodes": 0}
    config = {
        "env": {"id": env},
        "agent": agent | {"learning_starts": 50},
        "system": {"num_envs": envs},
        "train": train,
    }
    taken, run = [], Rounds.run
    monkeypatch.setattr(Rounds, "run", lambda *given: taken.append(run(*given)) or taken[-1])
    Trainer(config, tmp_path / "together").train()
    monkeypatch.setattr(Rounds, "run", lambda *_: None)
    Trainer(config, tmp_path / "apart").train()
    assert sum(len(steps.reward) for steps in taken if steps is not None) > 400
    assert untimed(rows_of(tmp_path / "together")) == untimed(rows_of(tmp_path / "apart"))


def test_a_subclass_that_changes_its_network_while_learning_is_noticed(tmp_path, monkeypatch):
    class Resetting(DQN):
        def begin_update(self):
            if self.updates == 20:
                self.policy.network.mlp.layers[-1].weight.requires_grad_(False)
                self.frozen = self.policy.network.mlp.layers[-1].weight.clone()
            super().begin_update()

    monkeypatch.setitem(POLICY_REGISTRY, "dqn", Resetting)
    train = {"total_timesteps": 200, "eval_episodes": 0}
    trainer = Trainer({"env": {"id": CARDS}, "agent": CASES["dqn"][1], "train": train}, tmp_path)
    trainer.train()
    assert torch.equal(trainer.agent.frozen, trainer.agent.policy.network.mlp.layers[-1].weight)
