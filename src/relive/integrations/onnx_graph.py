"""A policy's `act` as one torch module, from raw observations to actions within the space."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from relive.agents.common.actor_critic import ActorCritic
from relive.agents.common.policy import GREEDY, LAST_CONTROLS, LAST_REWARD, BasePolicy
from relive.core.errors import InputError
from relive.core.nested import Nested
from relive.nets.fused.modules import allow_fusing
from relive.nets.ops import TorchOps
from relive.spaces.leaves import assemble, choices_of, is_control, leaf_spaces
from relive.spaces.masks import ACTION_MASK


class Decision(NamedTuple):
    """One step of a policy, up to where its actions are read off."""

    obs: Nested
    """Normalised."""
    legal: Tensor | None
    output: Tensor
    state: dict[str, Tensor]
    """The next one."""
    scores: Tensor
    controls: Any
    """[B, C] before clipping, or None."""


class ActingGraph(nn.Module):
    """Takes each array of the observation, then any `state` and `reward`. Returns the action's, extras and state.

    `state` [B, size] joins the parts of the policy's state, except for the last reward.
    """

    def __init__(
        self,
        policy: Any,
        *,
        samples: bool = False,
        extras: Mapping[str, Callable[[Any, Decision], Tensor]] | None = None,
    ) -> None:
        super().__init__()
        if getattr(type(policy), "step", None) not in (BasePolicy.step, ActorCritic.step) or policy.chooses_itself:
            raise InputError(
                f"A {type(policy).__name__} cannot be exported: it chooses actions in its own way, "
                "not by `outputs` and `decide`."
            )
        allow_fusing(policy, False)
        self.policy = policy
        self.extras = extras or {}
        self._exploration = policy.exploration() if samples else GREEDY
        state = policy.initial_state(1)
        self.takes_reward = state.pop(LAST_REWARD, None) is not None
        self._state_shapes = {name: part.shape[1:] for name, part in state.items()}
        self.state_size = sum(part.size for part in state.values())
        self._paths = [path for path, _ in leaf_spaces(policy.observation_space)]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        decision = self.decide(*inputs)
        outputs = self._decoded(self._best(decision.scores, decision.legal), decision.controls)
        outputs += [extra(self.policy, decision) for extra in self.extras.values()]
        state = decision.state
        if LAST_CONTROLS in state:
            state = state | {LAST_CONTROLS: decision.controls.clamp(-1, 1)}
        if self.state_size:
            outputs.append(torch.cat([state[name].flatten(1) for name in self._state_shapes], 1))
        return tuple(outputs)

    def decide(self, *inputs: Tensor) -> Decision:
        policy, arrays = self.policy, inputs[: len(self._paths)]
        masks = [_legal_entries(x) for path, x in zip(self._paths, arrays, strict=True) if path[:1] == (ACTION_MASK,)]
        legal = None
        if masks and policy.codec.logit_count:
            parts = [torch.cat(masks, 1)[:, columns] for columns in policy.codec.columns]
            legal = torch.cat([part | ~part.any(1, keepdim=True) for part in parts], 1)
        obs = assemble(policy.observation_space, (x.float() if x.is_floating_point() else x for x in arrays))
        obs = obs if policy.normalizer is None else policy.normalizer(obs)
        output, state = policy.outputs(obs, self._state(*inputs[len(self._paths) :]), legal)
        return Decision(obs, legal, output, state, *policy.decide(output, self._exploration, TorchOps()))

    def _state(self, *inputs: Tensor) -> dict[str, Tensor]:
        shapes = self._state_shapes
        parts = inputs[0].split([math.prod(shape) for shape in shapes.values()], 1) if shapes else ()
        state = {name: part.reshape(-1, *shapes[name]) for name, part in zip(shapes, parts, strict=True)}
        return state | {LAST_REWARD: inputs[-1]} if self.takes_reward else state

    def _best(self, scores: Tensor, legal: Tensor | None) -> Tensor | None:
        codec = self.policy.codec
        if not codec.logit_count:
            return None
        scores = scores[:, : codec.logit_count]
        scores = scores if legal is None else torch.where(legal, scores, -math.inf)
        return torch.stack([scores[:, columns].argmax(1) for columns in codec.columns], 1)

    def _decoded(self, choices: Any, controls: Any) -> list[Tensor]:
        """Choices come as int64, and controls as float32."""
        if self.policy.codec.control_count:
            centre, radius, low, high = (torch.tensor(part).float() for part in self.policy.codec.scaling)
            controls = torch.minimum(torch.maximum(centre + radius * controls, low), high)
        leaves = []
        for _, leaf in leaf_spaces(self.policy.action_space):
            width = math.prod(leaf.shape or ())
            if is_control(leaf):
                part, controls = controls[:, :width], controls[:, width:]
            else:
                part, choices = choices[:, :width], choices[:, width:]
                part = part + torch.from_numpy(choices_of(leaf)[1])
            leaves.append(part.reshape(-1, *leaf.shape or ()))
        return leaves


def _legal_entries(mask: Tensor) -> Tensor:
    """The twin of `spaces.masks.legal_entries`."""
    values = mask.flatten(1).float()
    is_additive = (values < 0).any(1, keepdim=True)
    return (values > 0) | (is_additive & (values == 0))
