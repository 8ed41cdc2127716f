"""The fused path against autograd, and when it must stand back."""

import re
from copy import deepcopy
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from relive.agents import DQN, dqn, huber
from relive.agents.common.off_policy import OffPolicyAgent
from relive.nets.optimizer import Adam
from relive.replay import ReplayBuffer
from tests.agents.helpers import build, feed
from tests.toys import UNIT, Cue

BOX = spaces.Box(np.float32([0, -3]), np.float32([1, 5]))
HYBRID = spaces.Tuple((spaces.MultiDiscrete([2, 3]), BOX))
NESTED = spaces.Dict(a=UNIT, b=spaces.Discrete(2, start=4))
MASKED = partial(Cue, action_space=spaces.Discrete(3), masked=True, delay=3)
OFF = {"learning_starts": 64, "batch_size": 32, "hidden": [16, 8]}
PER = {"buffer_name": "PrioritizedReplayBuffer", "n_step": 2}
CASES = {
    "dqn": ("dqn", "CartPole-v1", OFF | {"target_update_interval": 16, "max_grad_norm": 0.1}),
    "dqn-plain": ("dqn", "CartPole-v1", OFF | {"double": False, "dueling": False, "tau": 0.1, "activation": "tanh"}),
    "dqn-masked": ("dqn", MASKED, OFF | {"normalize_observations": True, "reward_scale": 5}),
    "dqn-nested": ("dqn", partial(Cue, NESTED, spaces.Discrete(2, start=-1)), OFF),
    "dqn-sparse": ("dqn", "CartPole-v1", OFF | {"hidden": [64, 128, 64], "batch_size": 70, "learning_rate": 1e-4}),
    "dqn-quantiles": ("dqn", MASKED, OFF | {"value_quantiles": 5, "layer_norm": True, "reward_scale": 3}),
    "dqn-munchausen": ("dqn", MASKED, OFF | {"munchausen_weight": 0.9, "munchausen_temperature": 0.3}),
    "dqn-both": ("dqn", "CartPole-v1", OFF | {"munchausen_weight": 0.5, "value_quantiles": 4, "dueling": False}),
    "tqc": ("tqc", partial(Cue, UNIT, BOX, delay=2), OFF | {"replay": PER, "value_quantiles": 5, "reward_scale": 3}),
    "ppo-clipped-apart": ("ppo", "CartPole-v1", {"clip_critic_apart": True, "max_grad_norm": 0.05, "epochs": 2}),
    "sac-sparse": ("sac", "Pendulum-v1", OFF | {"hidden": [128, 64], "batch_size": 37, "learning_rate": 1e-4}),
    "ppo-sparse": ("ppo", "CartPole-v1", {"activation": "relu", "batch_size": 20, "epochs": 2, "learning_rate": 1e-4}),
    "sac": ("sac", partial(Cue, UNIT, BOX, delay=2), OFF | {"replay": PER}),
    "sac-delayed": ("sac", "Pendulum-v1", OFF | {"actor_interval": 2, "learn_temperature": False}),
    "belief": ("sac_belief_seq", "relive/HiddenParameter-v0", OFF | {"learning_starts": 80}),
    "ppo": ("ppo", "CartPole-v1", {"entropy_weight": 0.1, "learning_rate": 0.01, "batch_size": 24, "epochs": 4}),
    "ppo-masked": ("ppo", MASKED, {"entropy_weight": 0.1, "normalize_advantages": False, "epochs": 2}),
    "ppo-hybrid": ("ppo", partial(Cue, NESTED, HYBRID), {"entropy_weight": 0.1, "learning_rate": 0.01, "epochs": 4}),
}


@pytest.mark.parametrize("case", CASES)
def test_gradients_and_updates_match_autograd(case):
    name, env, config = CASES[case]
    (fused, source), (plain, _) = (build(name, env, **config, fused=flag) for flag in (True, False))
    assert (fused.is_fused, plain.is_fused) == (True, False)
    feed(fused, source, 96)
    for _ in range(5):
        feed(fused, source, 48)
        plain.load_state_dict(fused.state_dict())
        plain.buffer = deepcopy(fused.buffer)
        assert fused.update() == pytest.approx(plain.update(), rel=1e-3, abs=1e-5)
        for key, part in vars(fused).items():
            if isinstance(part, Adam):
                torch.testing.assert_close(part.gradients, getattr(plain, key).gradients, rtol=1e-3, atol=1e-5)
                torch.testing.assert_close(part.values, getattr(plain, key).values, rtol=1e-3, atol=5e-5)
        if fused.buffer is not None:
            ids = fused.buffer.ids()
            np.testing.assert_allclose(fused.buffer.priorities(ids), plain.buffer.priorities(ids), rtol=1e-3, atol=1e-5)


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


CHANGES = {
    "hook": lambda agent, mlp: mlp.layers[0].register_forward_hook(lambda module, x, y: 2 * y),
    "own layer": lambda agent, mlp: mlp.layers.__setitem__(0, Doubling(4, 16)),
    "plain layer": lambda agent, mlp: mlp.layers.__setitem__(0, nn.Linear(4, 16)),
    "frozen": lambda agent, mlp: mlp.layers[0].weight.requires_grad_(False),
    "gradient hook": lambda agent, mlp: mlp.layers[0].weight.register_hook(lambda gradient: 0 * gradient),
    "new memory": lambda agent, mlp: setattr(mlp.layers[0].weight, "data", torch.ones(16, 4)),
    "forward": lambda agent, mlp: setattr(mlp, "forward", lambda x: mlp.layers[2](x[:, :1].expand(-1, 8))),
    "activation": lambda agent, mlp: setattr(mlp, "activation", "tanh"),
    "target": lambda agent, mlp: setattr(agent, "td_target", lambda batch: torch.zeros(32)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_mid_run_takes_effect_as_in_pytorch(change):
    (fused, source), (plain, _) = (build("dqn", "CartPole-v1", **OFF, fused=flag) for flag in (True, False))
    feed(fused, source, 128, update_every=32)
    plain.load_state_dict(fused.state_dict())
    plain.use_buffer(deepcopy(fused.buffer))
    for agent in (fused, plain):
        torch.manual_seed(0)
        CHANGES[change](agent, agent.policy.network.mlp)
    layer, obs = fused.policy.network.mlp.layers[0], fused.buffer.get(range(9)).obs
    before = layer.weight.detach().clone()
    np.testing.assert_allclose(fused.policy.network.predict(obs), plain.policy.network.predict(obs), atol=1e-6)
    for _ in range(3):
        assert fused.update() == pytest.approx(plain.update(), rel=1e-3, abs=1e-5)
    if change.endswith("layer"):
        assert not torch.equal(layer.weight, before), "the new layer does not train"


def test_each_kernel_declares_the_source_that_it_mirrors():
    agents = {name: build(name, "CartPole-v1" if name == "dqn" else "Pendulum-v1")[0] for name in ("dqn", "sac", "ppo")}
    mirrors = [(dqn.TARGET, agents["dqn"]), *((agent.loss_kernel.mirror, agent) for agent in agents.values())]
    current = [mirror.current_digest(agent) for mirror, agent in mirrors]
    assert [mirror.digest for mirror, _ in mirrors] == current, "bring the kernel up to date, and then its digest"


def first_loss(cls=DQN):
    agent, source = build("dqn", "CartPole-v1", **OFF)
    own = cls(source.observation_space, source.action_space, OFF, seed=0)
    feed(agent, source, 128)
    own.use_buffer(agent.buffer)
    return own.update()["loss"], own.is_fused


def test_a_patched_formula_takes_effect(monkeypatch):
    loss, _ = first_loss()
    monkeypatch.setattr(dqn, "huber", lambda error: 3 * huber(error))
    assert first_loss() == (pytest.approx(3 * loss), False)


def test_an_edit_to_the_loss_takes_effect(tmp_path, monkeypatch):
    source = (
        Path(dqn.__file__).read_text().replace("(weight * huber(error)).mean()", "(5 * weight * huber(error)).mean()")
    )
    (tmp_path / "edited_dqn.py").write_text(re.sub(r"@register_\w+\(.*\)\n", "", source))
    monkeypatch.syspath_prepend(tmp_path)
    assert first_loss(import_module("edited_dqn").DQN) == (pytest.approx(5 * first_loss()[0]), False)


def test_a_subclass_keeps_the_kernel_of_what_it_leaves_alone():
    class Optimist(DQN):
        def td_target(self, batch):
            return super().td_target(batch) + 100

    loss, is_fused = first_loss(Optimist)
    assert is_fused
    assert 100 < loss < 105


@pytest.mark.parametrize("config", [{"critic_dropout": 0.1}, {"imitation_weight": 1}])
def test_settings_that_the_kernel_lacks_use_autograd(config):
    agent, source = build("sac", "Pendulum-v1", **OFF | config)
    assert not agent.is_fused
    assert np.isfinite(feed(agent, source, 96, update_every=16)["actor_loss"])


def test_a_copy_of_a_policy_is_untouched_by_training():
    agent, source = build("dqn", "CartPole-v1", **OFF)
    feed(agent, source, 128, update_every=32)
    frozen, obs = deepcopy(agent.policy), agent.buffer.sample(9).obs
    before = frozen.network.predict(obs).copy()
    feed(agent, source, 64, update_every=4)
    assert np.array_equal(frozen.network.predict(obs), before)
    assert not np.array_equal(agent.policy.network.predict(obs), before)


@pytest.mark.parametrize("env", ["CartPole-v1", MASKED, partial(Cue, NESTED, spaces.Discrete(2))])
def test_batches_drawn_together_are_those_drawn_one_by_one(env, monkeypatch):
    monkeypatch.setattr("relive.agents.common.buffers._BYTES_DRAWN_AT_ONCE", 20_000)
    together, source = build("dqn", env, **OFF, replay={"buffer_name": "ReplayBuffer"})
    feed(together, source, 200)
    alone, sizes, sample = deepcopy(together), [], ReplayBuffer._sample
    monkeypatch.setattr(ReplayBuffer, "_sample", lambda *arguments: sizes.append(arguments[1]) or sample(*arguments))
    together.gradient_steps = 41
    together.update()
    assert 2 < len(sizes) < 20
    assert sum(sizes) == 41 * 32
    for _ in range(41):
        alone.update()
    assert torch.equal(together.optimizer.values, alone.optimizer.values)
    assert np.array_equal(together.last_ids, alone.last_ids)


@pytest.mark.parametrize("patched", ["buffer", "buffer class", "agent", "agent class"])
def test_a_patched_sample_is_called_for_each_batch(patched, monkeypatch):
    agent, source = build("dqn", "CartPole-v1", **OFF, replay={"buffer_name": "ReplayBuffer"})
    feed(agent, source, 200)
    owners = {"buffer": agent.buffer, "buffer class": ReplayBuffer, "agent": agent, "agent class": OffPolicyAgent}
    batches, sample = [], owners[patched].sample
    monkeypatch.setattr(owners[patched], "sample", lambda *given: batches.append(sample(*given)) or batches[-1])
    agent.gradient_steps = 12
    agent.update()
    assert [len(batch.ids) for batch in batches] == [32] * 12


@pytest.mark.parametrize("case", ["dqn-masked", "sac", "ppo-hybrid"])
def test_threads_share_a_batch_and_learn_the_same(case, monkeypatch):
    monkeypatch.setattr("relive.core.threads.WORK_FOR_A_SHARD", 1)
    name, env, config = CASES[case]

    def weights(threads):
        agent, source = build(name, env, **config | {"batch_size": 600})
        agent.threads = threads
        feed(agent, source, 1_200, update_every=600)
        assert len(agent.loss_kernel.split(600, 1)) == threads
        return agent.policy.state_dict()

    torch.testing.assert_close(weights(3), weights(1), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(weights(3), weights(3), rtol=0, atol=0)
