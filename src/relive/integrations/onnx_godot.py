"""Writes a policy as the ONNX model that the Godot RL Agents plugin loads."""

import math
import warnings
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from relive.core import nested
from relive.core.errors import InputError
from relive.core.files import PathLike
from relive.core.nested import Array, Nested
from relive.envs.godot.formats import USUAL_KEY
from relive.integrations.onnx_checks import DRAWS, require_same, require_same_mean, trial_observations
from relive.integrations.onnx_files import open_session, require_onnx_file, traced_for_opset, write_model
from relive.integrations.onnx_graph import ActingGraph
from relive.integrations.onnx_values import log_std_of
from relive.nets.distributions import masked
from relive.spaces.leaves import choices_of, is_control, leaf_at, leaf_spaces

OPSET = 17
_STATE_INPUT = "state_ins"


def export_godot(policy: Any, file: PathLike, *, deterministic: bool = True) -> list[str]:
    """As `export_onnx`, with the inputs and outputs that the plugin's inference has."""
    require_onnx_file(file)
    graph = PluginGraph(deepcopy(policy).cpu()).eval()
    observations = trial_observations(policy.observation_space)
    model = _serialized(graph, observations[0])
    session = open_session(model)
    for obs in observations:
        require_same("action", _plugin_actions(graph, session, obs), _own_actions(graph, obs, deterministic=True))
    if not deterministic:
        graph = PluginGraph(graph.policy, samples=True).eval()
        model = _serialized(graph, observations[0])
        session = open_session(model)
        obs = nested.take(observations[0], np.zeros(DRAWS, int))
        require_same_mean("action", _plugin_actions(graph, session, obs), _own_actions(graph, obs, deterministic=False))
    for caveat in _caveats(graph):
        warnings.warn(caveat, stacklevel=2)
    heads = (f"{'.'.join(map(str, path))} {leaf}".lstrip() for path, leaf in leaf_spaces(policy.action_space))
    return [*write_model(model, session, file), f"get_action_space must list, in this order: {'; '.join(heads)}"]


class PluginGraph(ActingGraph):
    """Takes each key of the observation as float32 [B, size], and `state_ins` [B]. Returns `output` and that state.

    `output` [B, width] joins the heads: logits for a choice, and means then log standard deviations for controls.
    """

    def __init__(self, policy: Any, *, samples: bool = False) -> None:
        super().__init__(policy, samples=samples)
        self.parts = _parts_by_key(policy.observation_space)
        if self.state_size or self.takes_reward:
            raise InputError(
                "This policy has a memory, and Godot's plugin carries none from step to step. Train one without "
                "(ppo with agent.gru_size 0, dqn or sac), or export it without --format and run it yourself."
            )
        if not policy.codec.is_bounded:
            raise InputError("This policy's actions have no bounds, but Godot's plugin clips them to -1 and 1.")

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        *flat, state = inputs
        arrays = [_as_part(x, part) for x, part in zip(flat, self.parts.values(), strict=True)]
        decision, codec = self.decide(*arrays), self.policy.codec
        scores = masked(decision.scores[:, : codec.logit_count], decision.legal)
        log_std = log_std_of(self.policy, decision) if codec.control_count else scores
        pieces = []
        for is_choice, columns in self.heads():
            if is_choice:
                # The plugin's search for the largest logit starts at 0, so it would miss a negative one.
                pieces.append(scores[:, columns] - scores[:, columns].max(1, keepdim=True).values + 1)
            else:
                pieces += [decision.controls[:, columns].clamp(-1, 1), log_std[:, columns]]
        return torch.cat(pieces, 1), state.clone()

    def heads(self) -> list[tuple[bool, slice]]:
        """Return, in order, whether each head is a choice, and where it lies among the logits or the controls."""
        heads, choices, start = [], iter(self.policy.codec.columns), 0
        for _, leaf in leaf_spaces(self.policy.action_space):
            size = math.prod(leaf.shape or ())
            if is_control(leaf):
                heads.append((False, slice(start, start + size)))
                start += size
            else:
                heads += [(True, next(choices)) for _ in range(size)]
        return heads


def _parts_by_key(space: Any) -> dict[str, Any]:
    leaves = list(leaf_spaces(space))
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {USUAL_KEY: space}
    if isinstance(space, spaces.Tuple) or any(len(path) > 1 or path == (_STATE_INPUT,) for path, _ in leaves):
        raise InputError(f"Godot's plugin gives an array for each key of get_obs, but this policy takes {space}.")
    return {str(path[0]): leaf for path, leaf in leaves}


def _as_part(flat: Tensor, part: Any) -> Tensor:
    shaped = flat.reshape(-1, *part.shape)
    return shaped if is_control(part) else shaped.to(torch.from_numpy(np.zeros(0, part.dtype)).dtype)


def _inputs(graph: PluginGraph, obs: Nested) -> dict[str, Array]:
    arrays = [leaf_at(obs, path) for path, _ in leaf_spaces(graph.policy.observation_space)]
    inputs = {key: x.reshape(len(x), -1).astype(np.float32) for key, x in zip(graph.parts, arrays, strict=True)}
    return inputs | {_STATE_INPUT: np.ones(len(arrays[0]), np.float32)}


def _serialized(graph: PluginGraph, obs: Nested) -> bytes:
    return bytes(traced_for_opset(graph, _inputs(graph, obs), ["output", "state_outs"], OPSET).SerializeToString())


def _plugin_actions(graph: PluginGraph, session: Any, obs: Nested) -> Array:
    """Return the choices and controls [B, D + C] that the plugin would read from the model's output."""
    [output] = session.run(["output"], _inputs(graph, obs))
    choices, controls = [], []
    for is_choice, columns in graph.heads():
        size = columns.stop - columns.start
        if is_choice:
            choices.append(output[:, :size].clip(min=0).argmax(1))
        else:
            controls.append(output[:, :size])
        output = output[:, size if is_choice else 2 * size :]
    return np.column_stack([*choices, *controls])


def _own_actions(graph: PluginGraph, obs: Nested, *, deterministic: bool) -> Array:
    action, codec = graph.policy.act(obs, deterministic=deterministic), graph.policy.codec
    return np.column_stack([codec.choices(action), codec.controls(action)])


def _caveats(graph: PluginGraph) -> list[str]:
    """Say what the game has to do, beyond loading the file."""
    caveats = []
    if list(graph.parts) != [USUAL_KEY]:
        caveats.append(
            f"The model has an input for each of {list(graph.parts)}. "
            f"A plugin whose sync.gd passes on only the key {USUAL_KEY!r} cannot run it."
        )
    if pictures := [key for key, part in graph.parts.items() if "2d" in key and part.dtype == np.uint8]:
        caveats.append(
            f"The plugin decodes no hex text for a model, so give it {pictures} as numbers from 0 to 255, "
            "in the order of the axes of its size."
        )
    leaves = [leaf for _, leaf in leaf_spaces(graph.policy.action_space)]
    centre, radius, *_ = graph.policy.codec.scaling
    if centre.any() or (radius != 1).any() or any(choices_of(leaf)[1].any() for leaf in leaves if not is_control(leaf)):
        caveats.append(
            "The plugin counts choices from 0 and keeps controls within -1 and 1. "
            f"The game has to map them to {graph.policy.action_space}."
        )
    return caveats
