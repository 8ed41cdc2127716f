"""Spaces and scales that an env may have, and what each agent makes of them."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from relive import evaluate, load_config
from relive.agents import DQN, PPO, SAC, BeliefSAC, HybridDQN
from relive.core import InputError
from relive.nets.optimizer import Adam
from relive.spaces.leaves import has_channels_last
from tests.agents.helpers import build, feed
from tests.toys import UNIT, Cue

TWO = spaces.Discrete(2)
HUGE = np.finfo(np.float32).max


class Scaled(gym.Env):
    """Shows `shift` or `shift + size`, and pays `base + prize` for the matching action."""

    action_space = TWO

    def __init__(self, prize=1, base=0, size=1, shift=0, dtype=np.float32, shape=(2,)):
        self.prize, self.base, self.size, self.shift = prize, base, size, shift
        self.observation_space = spaces.Box(0, 255 if dtype == np.uint8 else 2**31 - 1, shape, dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        space = self.observation_space
        self.obs = np.full(space.shape, self.shift + self.size * self.cue, space.dtype)
        return self.obs, {}

    def step(self, action):
        return self.obs, self.base + self.prize * float(action == self.cue), True, False, {}


OBSERVATIONS = [
    {"size": 100, "shift": 5_000},
    {"size": 1e-5},
    {"shift": 10**9, "dtype": np.int32},
    {"dtype": np.uint8},
    {"dtype": np.uint8, "shape": (5, 5, 1)},
]
REWARDS = [{"prize": 1_000}, {"prize": 1e-4}]


@pytest.mark.parametrize(
    ("name", "scale"),
    [(name, scale) for name in ("ppo", "dqn") for scale in (*REWARDS, *OBSERVATIONS)]
    + [(name, scale) for name in ("ppo", "reinforce") for scale in ({"base": 10_000}, {"base": -1e3, "prize": 1e3})],
    ids=str,
)
def test_the_scale_of_rewards_and_observations_does_not_decide_learning(name, scale):
    torch.set_num_threads(1)
    config, steps, update_every = {
        "ppo": ({"epochs": 4}, 1_024, 256),
        "dqn": ({"learning_starts": 300, "batch_size": 32}, 700, 4),
        "reinforce": ({}, 1_024, 64),
    }[name]
    agent, source = build(name, partial(Scaled, **scale), **config)
    feed(agent, source, steps, update_every)
    best = scale.get("base", 0) + scale.get("prize", 1)
    assert evaluate(agent.policy, partial(Scaled, **scale), 20).returns == pytest.approx([best] * 20)

    twin, _ = build(name, partial(Scaled, **scale), **config)
    twin.load_state_dict(agent.state_dict())
    assert evaluate(twin.policy, partial(Scaled, **scale), 20).returns == pytest.approx([best] * 20)


def test_ordinary_observations_and_rewards_are_left_as_they_are():
    agent, source = build("dqn", "CartPole-v1", learning_starts=300)
    feed(agent, source, 320, update_every=4)
    obs = np.ones((1, 4), np.float32)
    assert agent.policy.normalized(obs) is obs
    assert agent.buffer.reward_scale == 1
    assert not any("normalizer" in key for key in agent.policy.state_dict())


def test_an_offset_on_every_reward_changes_no_advantage():
    def learned(offset):
        def make():
            return gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: reward + offset)

        agent, source = build("ppo", make, epochs=1)
        feed(agent, source, 512, update_every=256)
        return agent.policy.actor.state_dict()

    torch.testing.assert_close(learned(100), learned(0), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("shape", "is_last"),
    [
        (shape, True)
        for shape in ((8, 8, 111), (9, 9, 17), (10, 10, 10), (6, 7, 2), (6, 7, 20), (20, 10, 7), (210, 160, 3))
    ]
    + [(shape, False) for shape in ((111, 8, 8), (17, 9, 9), (4, 84, 84), (17, 6, 7), (3, 210, 160), (7, 20, 10))],
)
def test_a_boards_axes_are_found(shape, is_last):
    assert has_channels_last(shape, "auto") == is_last


@pytest.mark.parametrize(("channels", "count"), [("auto", 17), ("first", 9), ("last", 17), ("shorter", 9)])
def test_a_key_sets_the_axes(channels, count):
    agent = PPO(spaces.Box(0, 1, (9, 9, 17)), TWO, {"channels": channels})
    assert agent.policy.actor.encoder.parts[0].layers[0].in_channels == count


@pytest.mark.parametrize("box", [spaces.Box(-HUGE, HUGE), spaces.Box(100, np.inf)])
def test_a_squashed_policy_needs_a_range(box):
    for cls, space in ((SAC, box), (HybridDQN, spaces.Tuple((TWO, box)))):
        with pytest.raises(InputError, match=r"agent\.action_range"):
            cls(UNIT, space)
    actions = SAC(UNIT, box, {"action_range": [100, 300]}, seed=0).select_action(np.zeros((200, 1), np.float32))
    assert 100 <= actions.min() < 120 < 280 < actions.max() <= 300


@pytest.mark.parametrize("box", [spaces.Box(100, np.inf), spaces.Box(-np.inf, -100)])
def test_ppo_explores_away_from_a_single_bound(box):
    actions = PPO(UNIT, box, seed=0).select_action(np.zeros((200, 1), np.float32))
    assert all(map(box.contains, actions))
    assert (np.abs(actions) > 100).mean() > 0.7


def test_an_integer_box_is_a_set_of_choices():
    env = partial(Cue, UNIT, spaces.Box(np.array([3, -4]), np.array([7, 0]), dtype=np.int32))
    agent, source = build("ppo", env, learning_rate=0.01)
    feed(agent, source, 1_024, update_every=128)
    assert agent.policy.act(np.float32([[-1], [1]])).tolist() == [[4, -3], [6, -1]]
    with pytest.raises(InputError, match="float32 Box"):
        PPO(UNIT, spaces.Box(0, 10**6, dtype=np.int64))


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("action", [0.5, 2, -1])
def test_a_stored_action_outside_the_space_is_refused(action, fused):
    agent = DQN(UNIT, TWO, {"learning_starts": 0, "fused": fused})
    agent.store_transition(np.zeros((1, 1)), np.array([action]), [1.0], np.zeros((1, 1)), [True], [False])
    with pytest.raises(InputError, match="outside the action space"):
        agent.update()


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 1e12},
        {"batch_size": 1e7, "hidden": [4096, 4096]},
        {"hidden": [65536] * 9},
        {"name": "sac_belief_seq", "state_size": 1e7},
        {"name": "sac_belief_seq", "state_size": 65536},
        {"name": "ppo", "gru_size": 65536},
        {"name": "ppo", "epochs": 1e12},
        {"name": "allo", "eigenvectors": 1e9},
    ],
    ids=str,
)
def test_a_size_past_all_reason_is_refused(settings, monkeypatch):
    monkeypatch.setattr("relive.core.memory.memory_limit", lambda: 2**35)

    def build_it():
        name = load_config({"agent": {"name": "dqn"} | settings}).agent.name
        build(
            name,
            partial(Cue, UNIT, TWO if name == "dqn" else UNIT),
            **{k: v for k, v in settings.items() if k != "name"},
        )

    with pytest.raises(InputError, match=r"agent\.(batch_size|hidden|state_size|gru_size|epochs|eigenvectors)"):
        build_it()


def test_a_nan_gradient_of_a_finite_loss_stops_on_any_device(monkeypatch):
    weight = torch.nn.Parameter(torch.zeros(1))
    optimizer = Adam(torch.nn.ParameterList([weight]), None, compiled=False)
    monkeypatch.setattr(torch.Tensor, "device", property(lambda _: torch.device("cuda")))
    with pytest.raises(FloatingPointError):
        optimizer.minimize(weight.sqrt().sum(), 0.1)
    assert weight.item() == 0


def test_a_grus_weights_lie_where_cudnn_wants_them():
    for gru in (PPO(UNIT, UNIT, {"gru_size": 4}).policy.gru, BeliefSAC(UNIT, UNIT).policy.belief.gru):
        sizes = [weight.numel() for weight in gru.parameters()]
        assert [weight.storage_offset() for weight in gru.parameters()] == np.cumsum([0, *sizes[:-1]]).tolist()
