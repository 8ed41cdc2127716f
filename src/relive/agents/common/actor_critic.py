"""The policy of the on-policy agents, for any action space, with its critic."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from relive.agents.common.policy import BasePolicy, Exploration
from relive.agents.common.streams import Columns
from relive.core.nested import Array, Nested
from relive.nets import recurrent
from relive.nets.distributions import HALF_LOG_TWO_PI, ILLEGAL, categorical, gaussian, masked
from relive.nets.encoders import Encoder, UserEncoder
from relive.nets.fused.gru import Unrolled, fusable_weights
from relive.nets.mlp import MLP, ScaledMLP
from relive.nets.network import Network
from relive.nets.ops import Ops

ACTED = "acted"
"""A step's record, float32 [N, size + C + 1]: the state before it, its unclipped controls and its log-probability."""


class ActorCritic(BasePolicy):
    """Independent categoricals and Gaussians. Actor and critic share the encoder and the GRU, if any."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any) -> None:
        super().__init__(observation_space, action_space, config)
        encoder, codec = self.new_encoder(), self.codec
        self.state_size: int = getattr(config, "gru_size", 0)
        self.gru = recurrent.new_gru(encoder.size, self.state_size, "agent.gru_size") if self.state_size else None
        width = encoder.size + self.state_size
        actor = MLP(width, config.hidden, codec.logit_count + codec.control_count, config.activation).orthogonal(0.01)
        self.actor = Network(encoder, actor, fused=config.fused)
        critic_class = ScaledMLP if config.normalize_rewards else MLP
        self.critic = critic_class(width, config.hidden, 1, config.activation).orthogonal(1.0)
        self.log_std = nn.Parameter(torch.full((codec.control_count,), getattr(config, "initial_log_std", 0.0)))

    def features(self, obs: Nested, state: Tensor | None) -> Tensor:
        """Encode observations [B * T, ...], T in a row for each state [B, size]. The new states come last."""
        features: Tensor = self.actor.encoder(obs)
        if self.gru is None or state is None:
            return features
        states = recurrent.unroll(self.gru, features.view(len(state), -1, features.shape[1]), state)
        return torch.cat([features, states.flatten(0, 1)], 1)

    def evaluate_actions(
        self, features: Tensor, choices: Tensor, controls: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the log-probability and the entropy [B] of actions."""
        logits, mean = self.actor.mlp(features).tensor_split([self.codec.logit_count], 1)
        log_prob, entropy = categorical(masked(logits, mask), choices, self.codec.columns)
        if self.codec.control_count:
            log_density, gaussian_entropy = gaussian(mean, self.log_std, controls)
            return log_prob + log_density, entropy + gaussian_entropy
        return log_prob, entropy

    def judge(self, features: Tensor, choices: Tensor, controls: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The old name of `evaluate_actions`. Agents call this, so that either may be overridden."""
        return self.evaluate_actions(features, choices, controls, mask)

    def initial_state(self, count: int) -> Columns:
        return {"hidden": np.zeros((count, self.state_size), np.float32)} if self.state_size else {}

    def outputs(self, obs: Nested, state: dict[str, Tensor], legal: Tensor | None) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the logits and then the means, [N, logits + C]."""
        if self.gru is None:
            return self.actor(obs), state
        features = self.actor.encoder(obs)
        hidden = recurrent.step(self.gru, features, state["hidden"])
        return self.actor.mlp(torch.cat([features, hidden], 1)), {"hidden": hidden}

    def predict(self, obs: Nested, state: Columns) -> tuple[Array, Columns]:
        if type(self).outputs is not ActorCritic.outputs:
            return super().predict(obs, state)
        if not state:
            return self.actor.predict(self.normalized(obs)), state
        return self._predict_with_gru(obs, state["hidden"]) or super().predict(obs, state)

    def decide(self, output: Any, exploration: Exploration, ops: Ops) -> tuple[Any, Any]:
        count = self.codec.logit_count
        logits, controls = output[:, :count], output[:, count:] if self.codec.control_count else None
        if exploration.greedy:
            return logits, controls
        if controls is not None:
            controls = controls + ops.exp(ops.constant(self.log_std)) * ops.normal(controls)
        # The largest logit after adding Gumbel noise is a draw from the softmax.
        return logits + ops.gumbel(logits) if count else logits, controls

    def step(
        self, obs: Nested, state: Columns, rng: np.random.Generator, exploration: Exploration
    ) -> tuple[Nested, Columns, Columns]:
        output, next_state = self.predict(obs, state)
        choices, controls = self.draw(output, obs, rng, exploration)
        record = {}
        if state or controls is not None or exploration.is_late:
            record = self.blank_record(state, len(output))
            if controls is not None:
                record[ACTED][:, self.state_size : -1] = controls
            if exploration.is_late:
                record[ACTED][:, -1] = self.log_prob(output, obs, choices, controls)
        return self.codec.decode(choices, controls), next_state, record

    def blank_record(self, state: Columns, count: int) -> Columns:
        acted = np.full((count, self.state_size + self.codec.control_count + 1), np.nan, np.float32)
        acted[:, : self.state_size] = state.get("hidden", 0)
        return {ACTED: acted}

    def complete_record(self, record: Columns, action: Nested, reward: Array) -> Columns:
        codec, acted = self.codec, record[ACTED]
        if codec.control_count:
            # A draw stands for the action only if clipping it gives that action.
            drawn, given = acted[:, self.state_size : -1], codec.controls(action)
            overridden = codec.controls(codec.decode(codec.choices(action), drawn)) != given
            drawn[overridden] = given[overridden]
            acted[overridden.any(1), -1] = np.nan
        return record

    def _predict_with_gru(self, obs: Nested, hidden: Array) -> tuple[Array, Columns] | None:
        """`outputs` in NumPy. None if any part needs PyTorch."""
        encoder, mlp = self.actor.encoder, self.actor.mlp
        if self.gru is None or type(encoder) not in (Encoder, UserEncoder) or type(mlp) is not MLP:
            return None
        trunk = encoder.program_for(encoder.input_shape)
        weights = fusable_weights(self.gru, encoder.size, self.state_size)
        head = mlp.program_for((encoder.size + self.state_size,))
        if not (trunk and weights and head):
            return None
        features = encoder.numpy(self.normalized(obs))
        if type(encoder) is UserEncoder or trunk.watch.parameters:
            features = trunk.predict(features)
        if hidden.shape != (len(features), self.state_size):
            raise ValueError(f"expected a state of shape {(len(features), self.state_size)}, got {hidden.shape}")
        hidden = Unrolled(weights, features, hidden, np.array([len(features)])).states
        return head.predict(np.concatenate([features, hidden], 1)), {"hidden": hidden}

    def log_prob(self, output: Array, obs: Nested, choices: Array, controls: Array | None) -> Array:
        """`evaluate_actions` in NumPy, for what `draw` returned: [N]."""
        codec, mask = self.codec, self.codec.mask_of(obs)
        logits = output[:, : codec.logit_count]
        logits = logits if mask is None else np.where(mask, logits, np.float32(ILLEGAL))
        total = np.zeros(len(output), np.float32)
        for position, columns in enumerate(codec.columns):
            part = logits[:, columns]
            total += part[np.arange(len(part)), choices[:, position]] - np.logaddexp.reduce(part, axis=1)
        if controls is not None:
            log_std = self.log_std.detach().cpu().numpy()
            noise = (controls - output[:, codec.logit_count :]) * np.exp(-log_std)
            total -= (0.5 * noise**2 + log_std + HALF_LOG_TWO_PI).sum(1)
        return total
