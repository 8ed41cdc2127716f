import json
from functools import partial

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import relive
from relive import evaluate, load_config, load_policy
from relive.agents import POLICY_CFG_REGISTRY, POLICY_REGISTRY, AgentConfig
from relive.config.layers import preset_names
from relive.core import InputError
from tests.toys import Counter, Faulty
from tests.train.helpers import SUITE_PRESETS, rows_of, trainer, untimed


def test_a_run_folder_holds_its_config_metrics_events_and_policies(tmp_path):
    run = trainer(tmp_path)
    reports = list(run.steps())
    assert rows_of(tmp_path) == [report.metrics for report in reports]
    assert [report.env_steps for report in reports] == [200, 400, 500, 600, 800, 1000]
    assert load_config(tmp_path / "config.yaml") == run.config
    assert json.loads((tmp_path / "versions.json").read_text())["relive"] == relive.__version__
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("mean_return")
    assert [event.value for event in events] == pytest.approx([report.mean_return for report in reports])
    obs = np.random.default_rng(0).normal(size=(50, 4))
    assert np.array_equal(load_policy(tmp_path, checkpoint="last").act(obs), run.agent.policy.act(obs))


@pytest.mark.parametrize("preset", sorted(set(preset_names()) - {"debug", "suika-pixels", *SUITE_PRESETS}))
def test_every_preset_trains_repeatably_and_resumes(preset, tmp_path):
    steps = 540 if preset == "connect4-alphazero" else 270  # A search learns only from games that have ended.
    short = {"system__num_envs": 3, "train__total_timesteps": steps, "train__log_interval": 90}
    short |= {"train__eval_episodes": 1, "train__update_frequency": 100, "train__tensorboard": False}
    short |= (
        {"league__alternation_steps": 200} if load_config(preset).league else {"env__kwargs__max_episode_steps": 30}
    )
    short |= {"env__mode": "sync"} if preset == "suika" else {}  # It would start workers for each of the runs.
    if "learning_starts" in type(load_config(preset).agent).model_fields:
        short["agent__learning_starts"] = 100
    for folder in ("a", "b"):
        trainer(tmp_path / folder, preset, **short).train()
        trainer(tmp_path / folder, preset, **short | {"train__total_timesteps": steps + 180}, resume=True).train()
    rows = untimed(rows_of(tmp_path / "a"))
    assert rows == untimed(rows_of(tmp_path / "b"))
    assert "loss" in rows[-1]
    assert load_policy(tmp_path / "a").config.name == load_config(preset).agent.name


def test_a_run_of_one_step_completes(tmp_path):
    report = trainer(tmp_path, train__total_timesteps=1, system__num_envs=1).train()
    assert (report.env_steps, np.isnan(report.mean_return)) == (1, True)
    assert load_policy(tmp_path).act(np.zeros((1, 4))).shape == (1,)


def test_the_remainder_of_the_update_frequency_is_carried(tmp_path):
    overrides = {
        "system__num_envs": 3,
        "train__update_frequency": 7,
        "train__gradient_steps": 2,
        "agent__learning_starts": 0,
    }
    assert trainer(tmp_path, **overrides, train__total_timesteps=99).train().metrics["updates"] == 2 * (99 // 7)


def test_episode_statistics_are_kept_for_each_env(tmp_path):
    options = {"train__log_info": ["time", "score"], "train__total_timesteps": 12, "agent__reward_scale": 9}
    metrics = trainer(tmp_path, env=partial(Counter, [2, 6]), **options).train().metrics
    assert (metrics["episodes"], metrics["mean_return"], metrics["info/time"]) == (4, 3, 3)
    assert metrics["info/score"] == pytest.approx(0.7 / 4)


def test_evaluation_does_not_favour_short_episodes(tmp_path):
    policy = trainer(tmp_path, env=Counter).agent.policy
    assert evaluate(policy, partial(Counter, [1, 100]), 2, num_envs=2).mean_length == 50.5
    assert evaluate(policy, partial(Counter, [3, 10**9]), 4, num_envs=2, max_steps=9).lengths == [3, 3, 9, 9]


def test_the_best_policy_is_kept_and_training_can_stop_on_it(tmp_path):
    lengths = iter([5, 9, 2, 20, 1])

    class Varying(Counter):
        def reset(self, *, seed=None, options=None):
            if self.rank == 2 and getattr(self, "is_started", False) and seed is not None:
                self.length = next(lengths)
            self.is_started = True
            return super().reset(seed=seed)

    run = trainer(tmp_path, env=Varying, train__eval_interval=200, train__eval_episodes=1, train__stop_return=20)
    kept = [torch.cat([x.ravel() for x in load_policy(tmp_path).parameters()]) for _ in run.steps()]
    assert [torch.equal(*kept[at : at + 2]) for at in range(3)] == [False, True, False]
    assert run.env_steps == 800


def test_a_refused_config_leaves_no_folder(tmp_path):
    with pytest.raises(InputError, match=r"dqn needs a Discrete.*Choose from: .*ppo, reinforce, sac"):
        trainer(tmp_path / "run", env__id="Pendulum-v1")
    assert not (tmp_path / "run").exists()


def test_a_run_is_never_overwritten_or_shared(tmp_path):
    with trainer(tmp_path) as first:
        with pytest.raises(InputError, match="in use"):
            trainer(tmp_path, resume=True)
        first.train()
    with pytest.raises(InputError, match="already holds a run"):
        trainer(tmp_path)


def test_a_nan_from_an_env_stops_the_run_before_the_buffer(tmp_path):
    run = trainer(tmp_path, env=partial(Faulty, "nan"))
    with pytest.raises(ValueError, match="reward of env 1"):
        run.train()
    assert len(run.agent.buffer) == 4


def test_a_nan_loss_stops_the_run_before_a_checkpoint(tmp_path):
    run = trainer(tmp_path, train__checkpoint_interval=200)
    steps = run.steps()
    next(steps)
    with torch.no_grad():
        run.agent.policy.network.mlp.layers[0].bias.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match="update 27, step 204"):
        next(steps)
    assert all(weights.isfinite().all() for weights in load_policy(tmp_path, checkpoint="last").parameters())


def test_a_minimal_third_party_agent_trains_saves_and_loads(tmp_path, request):
    request.addfinalizer(lambda: [registry.pop("lever") for registry in (POLICY_REGISTRY, POLICY_CFG_REGISTRY)])

    @relive.register_policy_cfg("lever")
    class LeverConfig(AgentConfig):
        lever: int = 0

    @relive.register_policy("lever")
    class Lever(relive.PolicyBase):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            self.net = torch.nn.Linear(1, 1)
            self.optimizer = torch.optim.SGD(self.net.parameters(), 0.1, momentum=0.9)

        def select_action(self, obs, deterministic=False, *, env_ids=None):
            return np.full(len(obs), self.config.lever)

        def store_transition(self, *step, env_ids=None, extras=None):
            pass

        def update(self):
            self.net.bias.sum().backward()
            self.optimizer.step()
            return {"bias": self.net.bias.item()}

    config = {"env": "CartPole-v1", "agent": {"name": "lever", "lever": 1}}
    first = trainer(tmp_path, config, train__total_timesteps=5)
    first.train()
    with trainer(tmp_path, config, resume=True) as second:
        torch.testing.assert_close(
            second.agent.state_dict()["optimizer"]["state"], first.agent.optimizer.state_dict()["state"]
        )
    assert load_policy(tmp_path).act(np.zeros((2, 4))).tolist() == [1, 1]
