"""Writes a policy as an ONNX model."""

from copy import deepcopy
from typing import Any

import numpy as np

from relive.core import nested
from relive.core.files import PathLike
from relive.core.nested import Array, Nested
from relive.integrations.onnx_checks import DRAWS, ROWS, require_same, require_same_mean, trial_observations
from relive.integrations.onnx_files import open_session, require_onnx_file, traced, write_model
from relive.integrations.onnx_godot import export_godot
from relive.integrations.onnx_graph import ActingGraph
from relive.integrations.onnx_values import logits_of, value_of
from relive.spaces.leaves import leaf_at, leaf_spaces

__all__ = ["export_godot", "export_onnx"]


def export_onnx(
    policy: Any, file: PathLike, *, deterministic: bool = True, logits: bool = False, values: bool = False
) -> list[str]:
    """Write the file once onnxruntime has given the policy's own actions. Return its inputs and outputs, in words.

    Unless `deterministic`, the model draws its actions as `policy.act(obs, deterministic=False)` does.
    `logits` and `values` add the outputs `logits` [B, choices] and `value` [B].
    """
    require_onnx_file(file)
    extras = ({"logits": logits_of} if logits else {}) | ({"value": value_of} if values else {})
    observations = trial_observations(policy.observation_space)

    def checked_model(samples_actions: bool) -> tuple[bytes, Any]:
        graph = ActingGraph(deepcopy(policy).cpu(), samples=samples_actions, extras=extras).eval()
        model = _serialized(graph, observations[0])
        session = open_session(model)
        (_compare_draws if samples_actions else _compare)(graph, session, observations)
        return model, session

    # Only the greedy model can be compared action by action, so it is checked in either case.
    model, session = checked_model(False)
    if not deterministic:
        model, session = checked_model(True)
    return write_model(model, session, file)


def _serialized(graph: ActingGraph, obs: Nested) -> bytes:
    example = _inputs(graph, obs, np.zeros((ROWS, graph.state_size)), np.zeros(ROWS))
    outputs = [*_names("action", graph.policy.action_space), *graph.extras, *["next_state"] * bool(graph.state_size)]
    return bytes(traced(graph, example, outputs).SerializeToString())


def _names(name: str, space: Any) -> dict[str, Any]:
    return {".".join(map(str, (name, *path))): path for path, _ in leaf_spaces(space)}


def _inputs(graph: ActingGraph, obs: Any, state: Array, reward: Array) -> dict[str, Array]:
    inputs = {name: leaf_at(obs, path) for name, path in _names("obs", graph.policy.observation_space).items()}
    inputs |= {"state": state.astype(np.float32)} if graph.state_size else {}
    return inputs | ({"reward": reward.astype(np.float32)} if graph.takes_reward else {})


def _compare(graph: ActingGraph, session: Any, samples: list[Any]) -> None:
    policy, state, reward = graph.policy, np.zeros((ROWS, graph.state_size)), np.zeros(ROWS)
    policy.reset()
    for obs in samples:
        inputs, action = _inputs(graph, obs, state, reward), policy.act(obs, reward=reward)
        outputs = session.run(None, {part.name: inputs[part.name] for part in session.get_inputs()})
        for output, (name, path) in zip(outputs, _names("action", policy.action_space).items(), strict=False):
            require_same(name, output, leaf_at(action, path))
        state, reward = outputs[-1] if graph.state_size else state, np.linspace(-1, 1, ROWS)


def _compare_draws(graph: ActingGraph, session: Any, samples: list[Any]) -> None:
    """Compare the mean of many actions that are drawn for one observation."""
    policy, reward = graph.policy, np.zeros(DRAWS)
    policy.reset()
    obs = nested.take(samples[0], np.zeros(DRAWS, int))
    inputs = _inputs(graph, obs, np.zeros((DRAWS, graph.state_size)), reward)
    outputs = session.run(None, {part.name: inputs[part.name] for part in session.get_inputs()})
    action = policy.act(obs, deterministic=False, reward=reward)
    for output, (name, path) in zip(outputs, _names("action", policy.action_space).items(), strict=False):
        require_same_mean(name, output, leaf_at(action, path))
