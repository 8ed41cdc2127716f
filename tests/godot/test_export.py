import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces

from relive.agents import get_policy_class
from relive.core import nested
from relive.core.errors import InputError
from relive.envs.godot.formats import ActionFormat, ObservationFormat
from relive.integrations.onnx import export_godot
from tests.godot.stand_in import Camera, Collector, actions_from_output

CHOICE = {"turn": {"size": 5, "action_type": "discrete"}}
CONTROLS = {"steer": {"size": 2, "action_type": "continuous"}, "brake": {"size": 1, "action_type": "continuous"}}
MIXED = Collector.action_space(Collector)
VECTOR = ObservationFormat({"obs": {"size": [3], "space": "box"}}).space


def policy_of(name, observations, actions, **settings):
    """Untrained, but with weights large enough to act differently on each observation."""
    policy = get_policy_class(name)(observations, actions, {"hidden": [8]} | settings, seed=0).policy
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter += 0.3 * torch.randn(parameter.shape, generator=generator)
    return policy


def output_for(file, inputs):
    feed = inputs | {"state_ins": np.ones(len(next(iter(inputs.values()))), np.float32)}
    output, state = onnxruntime.InferenceSession(file).run(["output", "state_outs"], feed)
    assert state.shape == feed["state_ins"].shape
    return output


@pytest.mark.parametrize(
    ("name", "heads"), [("ppo", MIXED), ("hybrid_dqn", MIXED), ("dqn", CHOICE), ("tqc", CONTROLS), ("sac", CONTROLS)]
)
def test_the_plugin_reads_the_policys_own_actions(name, heads, tmp_path):
    actions, file = ActionFormat(heads), tmp_path / "policy.onnx"
    policy = policy_of(name, VECTOR, actions.space)
    assert re.search(".*".join(["in this order", *list(heads) * (len(heads) > 1)]), export_godot(policy, file)[-1])
    model = onnx.load(file)
    onnx.checker.check_model(model)
    assert [each.version for each in model.opset_import] == [17]
    assert model.ir_version <= 9  # The newest that the plugin's onnxruntime 1.15 reads.
    assert [each.name for each in model.graph.input] == ["obs", "state_ins"]
    obs = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    for row, own in zip(obs, actions.write(policy.act(obs)), strict=True):
        [output] = output_for(file, {"obs": row[None]})
        assert model.graph.output[0].type.tensor_type.shape.dim[1].dim_value == len(output)
        assert actions_from_output(output, heads) == {key: pytest.approx(own[key], abs=1e-4) for key in heads}


def test_negative_values_still_give_the_best_choice(tmp_path):
    policy = policy_of("dqn", VECTOR, spaces.Discrete(5))
    with torch.no_grad():
        policy.network.mlp.layers[-1].bias[:5] = torch.tensor([-90.0, -90, -90, -40, -90])
    export_godot(policy, tmp_path / "policy.onnx")
    [output] = output_for(tmp_path / "policy.onnx", {"obs": np.zeros((1, 3), np.float32)})
    assert actions_from_output(output, CHOICE) == {"turn": 3}


def test_a_sampling_model_draws_around_the_means_that_the_greedy_one_gives(tmp_path):
    policy, obs = policy_of("ppo", VECTOR, ActionFormat(MIXED).space, initial_log_std=-3), np.zeros((2000, 3), "f")
    export_godot(policy, tmp_path / "greedy.onnx")
    export_godot(policy, tmp_path / "sampled.onnx", deterministic=False)
    greedy, sampled = (output_for(tmp_path / f"{way}.onnx", {"obs": obs}) for way in ("greedy", "sampled"))
    np.testing.assert_allclose(greedy[0, 4:6], policy.log_std.detach())
    np.testing.assert_allclose(sampled[:, 2:4].std(0), np.exp(greedy[0, 4:6]), rtol=0.2)
    probability = torch.tensor(greedy[0, :2]).softmax(0)[1].item()
    assert sampled[:, :2].argmax(1).mean() == pytest.approx(probability, abs=0.06)


def test_each_key_is_an_input_of_flat_numbers(tmp_path):
    space = ObservationFormat(Camera.observation_space(Camera)).space
    policy = policy_of("dqn", space, spaces.Discrete(4), normalize_observations=True, subtract_background=True)
    with pytest.warns(UserWarning, match="input for each of|no hex text"):
        export_godot(policy, tmp_path / "policy.onnx")
    space.seed(0)
    obs = nested.stack([space.sample() for _ in range(9)])
    output = output_for(tmp_path / "policy.onnx", {key: x.reshape(9, -1).astype("f") for key, x in obs.items()})
    np.testing.assert_array_equal(output.argmax(1), policy.act(obs))


def test_other_bounds_are_scaled_with_a_warning(tmp_path):
    policy, obs = policy_of("sac", VECTOR, spaces.Box(0, 4, (1,))), np.ones((1, 3), np.float32)
    with pytest.warns(UserWarning, match="has to map them"):
        export_godot(policy, tmp_path / "policy.onnx")
    assert 2 + 2 * output_for(tmp_path / "policy.onnx", {"obs": obs})[0, 0] == pytest.approx(policy.act(obs).item())


@pytest.mark.parametrize(
    ("name", "observations", "actions", "cause"),
    [
        ("recurrent_dqn", VECTOR, spaces.Discrete(2), "has a memory"),
        ("sac_belief_seq", VECTOR, spaces.Box(-1, 1, (1,)), "has a memory"),
        ("ppo", VECTOR, spaces.Box(-np.inf, np.inf, (1,)), "no bounds"),
        ("dqn", spaces.Tuple([VECTOR, VECTOR]), spaces.Discrete(2), "each key of get_obs"),
    ],
)
def test_what_the_plugin_cannot_run_is_refused(name, observations, actions, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        export_godot(policy_of(name, observations, actions), tmp_path / "policy.onnx")
    assert not (tmp_path / "policy.onnx").exists()
