"""Writes a policy as an ONNX model."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from relive.core import nested
from relive.core.errors import InputError
from relive.core.files import PathLike, atomic_write
from relive.core.imports import requiring_extra
from relive.core.nested import Array, Nested
from relive.integrations.onnx_graph import ActingGraph
from relive.spaces.leaves import assemble, leaf_at, leaf_spaces

__all__ = ["export_onnx"]

_ROWS, _STEPS, _TOLERANCE = 8, 4, 1e-3
_DRAWS, _STANDARD_ERRORS = 256, 6
_FAR = 1e6
"""A bound that is this far away stands for none."""


def export_onnx(policy: Any, file: PathLike, *, deterministic: bool = True) -> list[str]:
    """Write the file once onnxruntime has given the policy's own actions. Return its inputs and outputs, in words.

    Unless `deterministic`, the model draws its actions as `policy.act(obs, deterministic=False)` does.
    """
    if Path(file).suffix.lower() != ".onnx" or Path(file).is_dir():
        raise InputError(f"Expected a file that ends in .onnx, got {file}.")
    try:
        with requiring_extra("onnx"):
            import onnxruntime
            import onnxscript  # noqa: F401  The exporter imports it late, with no advice.
    except ModuleNotFoundError as error:
        raise InputError(str(error)) from None

    def checked_model(samples_actions: bool) -> tuple[bytes, onnxruntime.InferenceSession]:
        graph = ActingGraph(deepcopy(policy).cpu(), samples=samples_actions).eval()
        model = _serialized(graph, observations[0])
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        (_compare_draws if samples_actions else _compare)(graph, session, observations)
        return model, session

    rng = np.random.default_rng(0)
    observations = [_random_observations(policy.observation_space, rng) for _ in range(_STEPS)]
    # Only the greedy model can be compared action by action, so it is checked in either case.
    model, session = checked_model(False)
    if not deterministic:
        model, session = checked_model(True)
    with atomic_write(file) as stream:
        stream.write(model)
    sides = {"input": session.get_inputs(), "output": session.get_outputs()}
    return [f"{side} {part.name}: {part.type[7:-1]} {part.shape}" for side, parts in sides.items() for part in parts]


def _random_observations(space: spaces.Space[Any], rng: np.random.Generator) -> Nested:
    """Return a batch [_ROWS, ...] within the space."""
    leaves = []
    for _, leaf in leaf_spaces(space):
        leaf = _with_near_bounds(leaf) if isinstance(leaf, spaces.Box) else deepcopy(leaf)
        leaf.seed(int(rng.integers(2**31)))
        leaves.append(np.stack([leaf.sample() for _ in range(_ROWS)]))
    return assemble(space, iter(leaves))


def _with_near_bounds(box: spaces.Box) -> spaces.Box:
    """Bounds such as the largest float would overflow, in `sample` or in the network."""
    centre = np.clip(np.zeros_like(box.low), box.low, box.high)
    far_below = box.low < centre.astype(float) - _FAR
    far_above = box.high > centre.astype(float) + _FAR
    low = np.where(far_below, centre - 3, box.low).astype(box.dtype)
    high = np.where(far_above, centre + 3, box.high).astype(box.dtype)
    return spaces.Box(low, high, box.shape, low.dtype.type)


def _serialized(graph: ActingGraph, obs: Nested) -> bytes:
    example = _inputs(graph, nested.take(obs, slice(3)), np.zeros((3, graph.state_size)), np.zeros(3))
    outputs = [*_names("action", graph.policy.action_space), *["next_state"] * bool(graph.state_size)]
    arguments, batch = tuple(map(torch.from_numpy, example.values())), {0: torch.export.Dim("batch")}
    with _quietly(), torch.no_grad():
        graph(*arguments)  # The normaliser fills its tensors at the first call.
        program: Any = torch.onnx.export(
            graph,
            arguments,
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes=((batch,) * len(arguments),),
            dynamo=True,
            verbose=False,
        )
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this computer.
    return bytes(model.SerializeToString())


def _names(name: str, space: Any) -> dict[str, Any]:
    return {".".join(map(str, (name, *path))): path for path, _ in leaf_spaces(space)}


def _inputs(graph: ActingGraph, obs: Any, state: Array, reward: Array) -> dict[str, Array]:
    inputs = {name: leaf_at(obs, path) for name, path in _names("obs", graph.policy.observation_space).items()}
    inputs |= {"state": state.astype(np.float32)} if graph.state_size else {}
    return inputs | ({"reward": reward.astype(np.float32)} if graph.takes_reward else {})


def _compare(graph: ActingGraph, session: Any, samples: list[Any]) -> None:
    policy, state, reward = graph.policy, np.zeros((_ROWS, graph.state_size)), np.zeros(_ROWS)
    policy.reset()
    for obs in samples:
        inputs, action = _inputs(graph, obs, state, reward), policy.act(obs, reward=reward)
        outputs = session.run(None, {part.name: inputs[part.name] for part in session.get_inputs()})
        for output, (name, path) in zip(outputs, _names("action", policy.action_space).items(), strict=False):
            if not np.allclose(output, leaf_at(action, path), _TOLERANCE, _TOLERANCE):
                raise RuntimeError(f"The exported {name} is {output}, but the policy's is {leaf_at(action, path)}.")
        state, reward = outputs[-1] if graph.state_size else state, np.linspace(-1, 1, _ROWS)


def _compare_draws(graph: ActingGraph, session: Any, samples: list[Any]) -> None:
    """Compare the mean of many actions that are drawn for one observation."""
    policy, reward = graph.policy, np.zeros(_DRAWS)
    policy.reset()
    obs = nested.take(samples[0], np.zeros(_DRAWS, int))
    inputs = _inputs(graph, obs, np.zeros((_DRAWS, graph.state_size)), reward)
    outputs = session.run(None, {part.name: inputs[part.name] for part in session.get_inputs()})
    action = policy.act(obs, deterministic=False, reward=reward)
    for output, (name, path) in zip(outputs, _names("action", policy.action_space).items(), strict=False):
        exported, own = output.astype(float), leaf_at(action, path).astype(float)
        margin = _STANDARD_ERRORS * np.sqrt((exported.var(0) + own.var(0)) / _DRAWS) + _TOLERANCE
        if not np.allclose(exported.mean(0), own.mean(0), _TOLERANCE, margin):
            raise RuntimeError(f"The exported {name} averages {exported.mean(0)}, but the policy's {own.mean(0)}.")


@contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
