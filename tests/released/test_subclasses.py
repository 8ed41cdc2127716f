"""Subclasses as they were written for the last release. These tests pass on that release too."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from relive import Trainer
from relive.agents import DQN, PPO, SAC, BeliefSAC, ColumnDQN, HybridDQN, Reinforce

BOX = spaces.Box(-1, 1, (2,))
TWO = spaces.Discrete(2)
HYBRID = spaces.Tuple((TWO, BOX))
OBS = np.zeros((200, 2), np.float32)


def build(cls, actions=TWO, policy=None, **config):
    cls = type("Own", (cls,), {"policy_class": policy}) if policy else cls
    return cls(BOX, actions, {"hidden": [8], **config}, seed=0)


def play(agent, turns=12):
    """Two streams, whose episodes last five steps."""
    observations = np.random.default_rng(0).uniform(-1, 1, (turns + 1, 2, 2)).astype(np.float32)
    for turn in range(turns):
        obs, next_obs = observations[turn : turn + 2]
        ends = np.full(2, turn % 5 == 4)
        agent.store_transition(obs, agent.select_action(obs), obs[:, 0], next_obs, ends, np.zeros(2, bool))
    return agent


def learned_weights(agent):
    assert play(agent).update()
    return torch.cat([parameter.detach().ravel() for parameter in agent.policy.parameters()])


class OldPPO(PPO):
    """Passes every old method on, as the release called it."""

    def take_steps(self, *, finished_only):
        steps = super().take_steps(finished_only=finished_only)
        return {**steps | {"own": steps["stream"] + len(steps["action"])}}

    def appraise(self, steps):
        assert self.pick(steps, "own", slice(3)).tolist() == [24] * 3
        assert (steps["state"] is None) == (not self.config.gru_size)
        return super().appraise(dict(steps))

    def learn(self, steps, chunks, is_step, rate, clip_range, entropy_weight):
        return super().learn(steps, chunks, is_step, rate, clip_range=clip_range, entropy_weight=entropy_weight)

    def end_update(self, steps):
        self.values = steps["return"] - steps["advantage"]
        super().end_update(steps)


@pytest.mark.parametrize("gru_size", [0, 4])
def test_ppo_learns_the_same_through_its_old_methods(gru_size):
    agent = build(OldPPO, gru_size=gru_size, epochs=2)
    assert not agent.is_fused
    stock = build(PPO, gru_size=gru_size, epochs=2, fused=False)
    torch.testing.assert_close(learned_weights(agent), learned_weights(stock), atol=1e-4, rtol=0)
    assert agent.values.shape == (24,)


def test_an_old_learn_changes_what_ppo_learns():
    class Idle(PPO):
        def learn(self, steps, chunks, is_step, *settings):
            return super().learn(steps | {"advantage": 0 * steps["advantage"]}, chunks, is_step, *settings)

    assert play(build(Idle)).update()["policy_loss"] == 0


@pytest.mark.parametrize("patched", [PPO, None], ids=["class", "instance"])
def test_a_patched_appraise_is_used(monkeypatch, patched):
    agent = play(build(PPO, epochs=1))
    monkeypatch.setattr(patched or agent, "appraise", lambda *_: np.full((3, 24), -10, np.float32))
    assert agent.update()["kl"] > 1_000


@pytest.mark.parametrize("cls", [PPO, Reinforce])
def test_an_override_of_judge_is_used(cls):
    class Policy(cls.policy_class):
        def judge(self, features, choices, controls, mask):
            log_prob, entropy = super().judge(features, choices, controls, mask)
            return log_prob, 0 * entropy + 7

    assert play(build(cls, policy=Policy)).update()["entropy"] == pytest.approx(7)


@pytest.mark.parametrize("gru_size", [0, 4])
@pytest.mark.parametrize("method", ["choose", "outputs", "decide", "draw"])
def test_an_actor_critic_learns_the_same_through_its_old_methods(method, gru_size):
    calls = []

    def passed_on(super_method, *arguments):
        calls.append(method)
        return super_method(*arguments)

    methods = {
        "choose": lambda self, *arguments: passed_on(super(policy, self).choose, *arguments),
        "outputs": lambda self, obs, env_ids: passed_on(super(policy, self).outputs, obs, env_ids),
        "decide": lambda self, output, obs, greedy: passed_on(super(policy, self).decide, output, obs, greedy),
        "draw": lambda self, output, obs, greedy: passed_on(super(policy, self).draw, output, obs, greedy),
    }
    policy = type("Policy", (PPO.policy_class,), {method: methods[method]})
    agent, stock = (build(PPO, HYBRID, each, gru_size=gru_size, epochs=1, fused=False) for each in (policy, None))
    torch.testing.assert_close(learned_weights(agent), learned_weights(stock))
    agent.policy.act(OBS)
    assert calls


def test_a_q_policy_with_its_own_choose_still_trains_by_the_epsilon_schedule():
    class Policy(DQN.policy_class):
        def choose(self, obs, deterministic, env_ids, reward):
            return np.ones(len(obs), int)

    agent = build(DQN, policy=Policy, learning_starts=0)
    assert 0.3 < agent.select_action(OBS).mean() < 0.7
    assert agent.policy.act(OBS).all()


def test_an_override_of_epsilon_greedy_is_used_from_a_mixin():
    epsilons = []

    class Watching:
        def epsilon_greedy(self, output, obs, epsilon):
            epsilons.append(epsilon)
            return super().epsilon_greedy(output, obs, epsilon)

    agent = build(DQN, policy=type("Policy", (Watching, DQN.policy_class), {}), learning_starts=0)
    agent.select_action(OBS)
    agent.policy.act(OBS)
    agent.policy.act(OBS, deterministic=False)
    assert epsilons == pytest.approx([1, 0, 0.05])


def test_epsilon_greedy_can_be_called_on_a_networks_prediction():
    obs = {"columns": np.tile(np.eye(2, dtype=np.float32), (200, 1, 1))}
    policy = ColumnDQN(spaces.Dict({"columns": spaces.Box(0, 1, (2, 2))}), TWO, seed=0).policy
    assert (policy.epsilon_greedy(policy.network.predict(obs), obs, 0) == policy.act(obs)).all()
    assert 0.3 < policy.epsilon_greedy(policy.network.predict(obs), obs, 1).mean() < 0.7


def test_an_override_of_noisy_best_is_used():
    class Policy(HybridDQN.policy_class):
        def noisy_best(self, obs, spread):
            choice, controls = super().noisy_best(obs, spread)
            return choice, np.full_like(controls, spread)

    agent = build(HybridDQN, HYBRID, Policy, learning_starts=0, epsilon=0, parameter_noise=0.25)
    assert (agent.select_action(OBS)[1] == 0.25).all()
    assert agent.legal(OBS) is None


def test_a_belief_policy_with_its_own_choose_still_stores_its_memory():
    class Policy(BeliefSAC.policy_class):
        def choose(self, obs, deterministic, env_ids, reward):
            return super().choose(obs, deterministic, env_ids, reward)

    own, stock = (play(build(BeliefSAC, BOX, each, learning_starts=0), 20) for each in (Policy, None))
    memories = [agent.buffer.sample(8).extras["belief_memory"] for agent in (own, stock)]
    assert memories[0].any()
    np.testing.assert_allclose(*memories, atol=1e-5)


def test_overrides_of_reset_and_act_are_used():
    resets = []

    class Policy(SAC.policy_class):
        def reset(self, env_ids=None):
            resets.extend(env_ids)

        def act(self, obs, **options):
            return np.ones((len(obs), 2))

    agent = build(SAC, BOX, Policy)
    agent.end_episode(np.array([3]))
    assert resets == [3]
    assert (agent.select_action(OBS, deterministic=True) == 1).all()


def test_a_replaced_policy_and_its_networks_own_predict_are_used():
    class Ones(torch.nn.Linear):
        def predict(self, obs):
            return np.tile(np.float32([0, 1, 0]), (len(obs), 1))

    agent = build(DQN, spaces.Discrete(3), learning_starts=0, epsilon=0)
    agent.policy = DQN.policy_class(BOX, spaces.Discrete(3), agent.config)
    for parameter in (network := Ones(2, 3)).parameters():
        parameter.detach().zero_()
    agent.policy.network = network
    assert (agent.select_action(np.random.default_rng(0).normal(0, 9, (200, 2)).astype(np.float32)) == 1).all()


@pytest.mark.parametrize(("cls", "config"), [(DQN, {"learning_starts": 4}), (PPO, {}), (Reinforce, {})])
def test_everyday_attribute_names_are_free(cls, config):
    own = type("Own", (cls,), dict.fromkeys(["exploration", "observe", "returns", "should_stop"], 0.1))
    assert play(build(own, **config)).update()


def test_a_trainers_count_of_steps_can_be_set(tmp_path):
    train = {"total_timesteps": 1_000, "eval_episodes": 1, "tensorboard": False}
    trainer = Trainer({"env": {"id": "CartPole-v1"}, "system": {"num_envs": 1}, "train": train}, tmp_path)
    trainer.env_steps = 990
    trainer.train()
    assert trainer.agent.buffer.added == 10
