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

from relive.core import nested
from relive.core.errors import InputError
from relive.core.files import PathLike, atomic_write
from relive.core.imports import requiring_extra
from relive.core.nested import Array
from relive.integrations.onnx_graph import ActingGraph
from relive.nets.spaces import leaf_at, leaf_spaces

__all__ = ["export_onnx"]

_ROWS, _STEPS, _TOLERANCE = 8, 4, 1e-3


def export_onnx(policy: Any, file: PathLike) -> list[str]:
    """Write the file once onnxruntime has given the policy's own actions. Return its inputs and outputs, in words."""
    if Path(file).suffix.lower() != ".onnx" or Path(file).is_dir():
        raise InputError(f"Expected a file that ends in .onnx, got {file}.")
    try:
        with requiring_extra("onnx"):
            import onnxruntime
            import onnxscript  # noqa: F401  The exporter imports it late, with no advice.
    except ModuleNotFoundError as error:
        raise InputError(str(error)) from None
    graph = ActingGraph(deepcopy(policy).cpu()).eval()
    space = deepcopy(policy.observation_space)
    space.seed(0)
    samples = [nested.stack([space.sample() for _ in range(_ROWS)]) for _ in range(_STEPS)]
    example = _inputs(graph, nested.take(samples[0], slice(3)), np.zeros((3, graph.state_size)), np.zeros(3))
    outputs = [*_names("action", policy.action_space), *["next_state"] * bool(graph.state_size)]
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
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    _compare(graph, session, samples)
    with atomic_write(file) as stream:
        stream.write(model.SerializeToString())
    sides = {"input": session.get_inputs(), "output": session.get_outputs()}
    return [f"{side} {part.name}: {part.type[7:-1]} {part.shape}" for side, parts in sides.items() for part in parts]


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


@contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
