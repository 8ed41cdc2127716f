"""Each agent learns a tiny known answer in seconds."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from relive import Trainer, evaluate
from relive.agents import PPO
from relive.core import InputError
from relive.envs import VectorSource
from relive.train.evaluation.spectrum import compare_spectrum
from tests.agents.helpers import build, feed
from tests.toys import UNIT, AlwaysPays, Counter, Cue

TWO, BOX = spaces.Discrete(2), spaces.Box(np.float32([0, -3]), np.float32([1, 5]))
HYBRID, ONE = spaces.Tuple((TWO, BOX)), torch.ones(1, 1)
OFF = {"learning_starts": 64, "batch_size": 32, "hidden": [32], "learning_rate": 0.01}
Q = OFF | {"target_update_interval": 20, "epsilon": 0.5}
SOFT = OFF | {"tau": 0.2, "temperature": 1e-3, "learn_temperature": False}
ON = {"hidden": [32], "learning_rate": 0.01}


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "space", "config", "value"),
    [
        ("dqn", TWO, Q, lambda agent: agent.policy(ONE).max()),
        ("dqn", TWO, Q | {"fused": False, "tau": 0.2}, lambda agent: agent.policy(ONE).max()),
        (
            "hybrid_dqn",
            HYBRID,
            Q | {"tau": 0.2},
            lambda agent: agent.policy.critic(ONE, agent.policy.propose(ONE).tanh()).max(),
        ),
        ("sac", UNIT, SOFT, lambda agent: agent.critics(ONE, 0 * ONE).mean()),
        (
            "sac",
            UNIT,
            SOFT | {"critic_layer_norm": True, "critic_dropout": 0.01},
            lambda agent: agent.critics(ONE, 0 * ONE).mean(),
        ),
        ("ppo", TWO, ON | {"epochs": 2}, lambda agent: agent.policy.critic(ONE)),
        ("ppo", TWO, ON | {"epochs": 2, "estimator": "td", "fused": False}, lambda agent: agent.policy.critic(ONE)),
        ("reinforce", TWO, ON, lambda agent: agent.policy.critic(ONE)),
    ],
)
def test_a_time_limit_still_bootstraps(name, space, config, value):
    agent, source = build(name, partial(AlwaysPays, space), gamma=0.8, **config)
    feed(agent, source, 1_400, update_every=4)
    assert value(agent).item() == pytest.approx(5, abs=0.3)


@pytest.mark.parametrize(
    ("name", "env", "config", "steps", "update_every"),
    [
        ("dqn", partial(Cue, spaces.Box(0, 255, (6, 6, 3), np.uint8)), Q | {"learning_rate": 1e-3}, 300, 4),
        ("dqn", partial(Cue, spaces.Dict(a=spaces.Discrete(2, start=3), b=UNIT)), Q, 300, 4),
        ("dqn", partial(Cue, UNIT, spaces.Discrete(3), masked=True), Q, 300, 4),
        ("dqn", Cue, Q | {"encoder": f"{__file__}:Squarer", "encoder_kwargs": {"width": 4}}, 300, 4),
        ("sac", partial(Cue, UNIT, BOX), SOFT | {"temperature": 0.02}, 2_000, 4),
        ("hybrid_dqn", partial(Cue, UNIT, spaces.Dict(fire=TWO, spin=BOX)), Q, 2_000, 4),
        ("reinforce", Cue, ON | {"baseline": False}, 2_000, 64),
        ("ppo", partial(Cue, UNIT, spaces.MultiDiscrete([2, 3])), ON, 1_000, 128),
        ("ppo", partial(Cue, UNIT, spaces.Discrete(3), masked=True), ON, 1_000, 128),
        ("ppo", partial(Cue, UNIT, HYBRID), ON | {"estimator": "monte_carlo"}, 4_000, 256),
        ("ppo", partial(Cue, delay=2), ON | {"gru_size": 8, "epochs": 4}, 2_000, 128),
    ],
)
def test_the_action_that_matches_the_cue_is_learned(name, env, config, steps, update_every):
    agent, source = build(name, env, **config)
    feed(agent, source, steps, update_every)
    assert evaluate(agent.policy, env, 30, num_envs=3).mean_return > 0.9


class Squarer(torch.nn.Linear):
    def __init__(self, observation_space, width):
        super().__init__(observation_space.shape[0], width)

    def forward(self, obs):
        return super().forward(obs) ** 2


def train(tmp_path, config):

    trainer = Trainer(config, tmp_path)
    return trainer, trainer.train().metrics


@pytest.mark.parametrize("label", ["hidden", None])
def test_a_belief_finds_the_hidden_parameter(label, tmp_path):
    agent = SOFT | {"name": "sac_belief_seq", "gamma": 0.5, "label": label, "state_size": 16, "belief_size": 2}
    config = {
        "env": {"id": "relive/HiddenParameter-v0", "info_keys": ["hidden"], "kwargs": {"noise": 0.1}},
        "system": {"num_envs": 4},
        "agent": agent | {"temperature": 0.05, "batch_size": 16},
        "replay": {"length": 6, "burn_in": 2},
        "train": {"total_timesteps": 2_400, "update_frequency": 8, "eval_episodes": 30},
    }
    # Without memory the mean is 0. The first step is a guess, so the best is 19.
    assert train(tmp_path, config)[1]["eval/mean_return"] > 14


def test_a_window_sees_the_states_that_acting_had():
    replay = {"buffer_name": "SequenceReplayBuffer", "length": 3, "burn_in": 4, "reward_scale": 7}
    agent, source = build("sac_belief_seq", "relive/HiddenParameter-v0", replay=replay, **OFF)
    feed(agent, source, 200)
    batch = agent.buffer.get(agent.buffer.ids())
    replayed = agent.unroll(batch).states[:, :2].detach().numpy()
    # Each step stores the state that the step before it left.
    acted, mask = batch.extras["belief_memory"][:, 5:, : agent.policy.state_size], batch.mask[:, 5:]
    np.testing.assert_allclose(replayed[mask], acted[mask], atol=1e-5)
    assert not batch.extras["belief_memory"][80:84, 4].any()


def test_allo_finds_the_eigenvectors_of_a_corridor():
    env = {"id": "relive/GridMaze-v0", "kwargs": {"layout": "#......#", "observation": "index"}}
    config = {"eigenvectors": 3, "hidden": [], "gamma": 0.3, "dual_rate": 0.02, "learning_starts": 2_000}
    agent, source = build("allo", env, learning_rate={"start": 0.05, "end": 0, "steps": 8_000}, **config)
    feed(agent, source, 8_000, update_every=8)
    spectrum = compare_spectrum(agent.policy, source.envs.get_attr("unwrapped")[0])
    assert spectrum.eigenvalues == pytest.approx((1 - np.cos(np.pi * np.arange(3) / 6)) / 2)
    assert spectrum.similarities.min() > 0.97
    assert spectrum.estimates == pytest.approx(spectrum.eigenvalues, abs=0.05)


@pytest.mark.parametrize(
    ("agent", "replay"),
    [
        ({"name": "contrastive"}, {}),
        ({"name": "sac", "tau": 0.1}, {"buffer_name": "HindsightReplayBuffer", "compute_terminated": "env"}),
    ],
)
def test_goals_in_an_open_room_are_reached(agent, replay, tmp_path):
    kwargs = {"layout": "...\n...\n...", "max_episode_steps": 20, "stop_at_goal": bool(replay)}
    config = {
        "env": {"id": "relive/PointMaze-v0", "mode": "native", "kwargs": kwargs},
        "system": {"num_envs": 8},
        "agent": OFF | agent | {"gamma": 0.8, "batch_size": 128, "temperature": 0.05, "learning_starts": 1_000},
        "replay": replay,
        "train": {"total_timesteps": 8_000, "update_frequency": 8, "log_info": "is_success", "eval_episodes": 50},
    }
    assert train(tmp_path, config)[1]["eval/is_success"] > 0.8


def test_ppo_learns_the_same_under_every_autoreset_mode():
    losses = []
    for mode in AutoresetMode:
        source = VectorSource(SyncVectorEnv([Counter], autoreset_mode=mode))
        agent = PPO(source.observation_space, source.action_space, seed=0)
        losses.append(feed(agent, source, 9, update_every=9))
    assert losses[0] == losses[1] == losses[2] != {}


def test_ppo_learns_from_its_unclipped_draws():
    agent, source = build("ppo", partial(Cue, UNIT, BOX), initial_log_std=1)
    feed(agent, source, 200)
    action = agent.rollout.take(finished_only=False)["action"]
    agent, source = build("ppo", partial(Cue, UNIT, BOX), initial_log_std=1)
    feed(agent, source, 200)
    steps = agent.take_steps(finished_only=False)
    assert steps.controls.std() == pytest.approx(np.e, rel=0.15)
    np.testing.assert_allclose(agent.policy.codec.controls(action), steps.controls.clip(-1, 1), atol=1e-6)


def always_one(obs):
    return np.ones(len(obs), np.int64)


def test_an_expert_acts_on_a_decaying_share():
    ratio = {"start": 1, "end": 0, "steps": 1, "delay": 100}
    agent, source = build("dqn", Cue, expert=f"{__file__}:always_one", expert_ratio=ratio)
    feed(agent, source, 400)
    actions = agent.buffer.get(agent.buffer.ids()).action
    assert actions[:100].all()
    assert 0.4 < actions[104:].mean() < 0.6


def test_the_diversity_bonus_fades_and_can_be_switched_off():
    agent, source = build(
        "dqn", partial(AlwaysPays, spaces.Discrete(1)), 1, diversity={"weight": 2}, replay={"n_step": 1}
    )
    feed(agent, source, 4)
    assert agent.buffer.get(range(4)).reward == pytest.approx(1 + 2 / np.sqrt([1, 2, 3, 4]))
    agent.buffer.bonus_weight = 0
    assert agent.buffer.get(range(4)).reward.tolist() == [1] * 4


def test_replay_holds_raw_observations_and_acting_leaves_the_statistics_alone():
    agent, source = build("dqn", partial(Counter, 9), 1, normalize_observations=True)
    feed(agent, source, 3)
    agent.policy.act(np.float32([[500]]))
    assert agent.buffer.get(range(3)).obs.tolist() == [[0], [1], [2]]
    assert agent.policy.normalized(np.float32([[1]])) == 0


def test_a_buffer_of_the_wrong_family_is_refused():
    with pytest.raises(InputError, match=r"cannot learn from a SequenceReplayBuffer.*PrioritizedReplayBuffer"):
        build("dqn", Cue, replay={"buffer_name": "SequenceReplayBuffer", "length": 4})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize(
    ("name", "space", "config"),
    [
        ("dqn", TWO, Q),
        ("sac", BOX, SOFT),
        ("hybrid_dqn", HYBRID, Q),
        ("sac_belief_seq", BOX, SOFT),
        ("ppo", HYBRID, ON),
    ],
)
def test_cuda_learns_what_the_cpu_does(name, space, config):
    results = [
        feed(*build(name, partial(Cue, UNIT, space), device=device, **config), 96, 32) for device in ("cpu", "cuda")
    ]
    assert results[0] == pytest.approx(results[1], rel=1e-2, abs=1e-3)
