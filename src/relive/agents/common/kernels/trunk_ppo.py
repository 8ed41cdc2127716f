"""PPO's loss kernel for an actor and a critic that share a trunk: an encoder with weights, a GRU, or both."""

from typing import Any

import numpy as np

from relive.agents.common.kernels.ppo import NO_GRADIENT, PPOKernel, Targets
from relive.agents.common.rollout import Trajectories
from relive.core import nested
from relive.core.nested import Array, Nested
from relive.nets.fused.gru import Unrolled, fusable_weights
from relive.nets.fused.kernels.passes import run_backward, run_forward
from relive.nets.fused.passes import NotFusableError, Pass
from relive.nets.fused.program import ROWS_AT_ONCE


class TrunkPPOKernel(PPOKernel):
    """Refreshes a minibatch's features before the heads read them, and takes their gradient back through the trunk."""

    def build(self) -> None:
        policy, optimizer = self.agent.policy, self.agent.optimizer
        encoder = policy.actor.encoder
        self._layers = policy.actor.chain()[:-1]
        self._parameters = [parameter for layer in self._layers for parameter in layer.parameters()]
        self._encoder = Pass(self._layers, self._parameters, encoder.input_shape, ROWS_AT_ONCE)
        if self._encoder.output.shape != (encoder.size,):
            raise NotFusableError("the encoder has the wrong number of outputs")
        self._encoder_offset = optimizer.gradient_offset(self._parameters) if self._parameters else None
        self._gru = None
        if policy.gru is not None:
            self._gru = fusable_weights(policy.gru, encoder.size, policy.state_size)
            if self._gru is None:
                raise NotFusableError("the GRU is not a plain one")
            self._gru_offsets = [optimizer.gradient_offset([each]) for each in self._gru]
        self._build_heads(encoder.size + policy.state_size)

    def learn(self, steps: Trajectories, targets: Targets, chunks: Array, is_step: Array, rate: float) -> Any:
        optimizer, width = self.agent.optimizer, self._encoder.output.size
        if self._gru is None:
            rows = chunks.ravel()
        else:
            # The GRU takes its rows time by time, the longest chunks first, and no padding.
            order = np.argsort(-is_step.sum(1), kind="stable")
            rows = chunks[order].T[is_step[order].T]
            counts = is_step.sum(0)
        if len(rows) > self._encoder.rows:
            shape = self._encoder.input.shape
            self._encoder = Pass(self._layers, self._parameters, shape, 1 << (len(rows) - 1).bit_length())
        self._features[rows, :width] = encoded = self._encoded(nested.take(steps.obs, rows))
        if self._gru is not None:
            assert steps.hidden is not None
            unrolled = Unrolled(self._gru, encoded, steps.hidden[rows[: len(chunks)]], counts[counts > 0])
            self._features[rows, width:] = unrolled.states

        by_features = np.empty((len(rows), self._features.shape[1]), np.float32)
        metrics = self._set_gradients(targets, rows, by_features)
        start, by_encoded = optimizer.gradients.data_ptr(), by_features
        if self._gru is not None:
            gradients = tuple(start + offset for offset in self._gru_offsets)
            by_encoded, _ = unrolled.backward(by_features[:, width:], gradients, self._encoder_offset is not None)
            if self._encoder_offset is not None:
                by_encoded += by_features[:, :width]
        if self._encoder_offset is not None:
            run_backward(self._encoder.table, by_encoded, start + self._encoder_offset, NO_GRADIENT)
        optimizer.step(rate)
        return metrics

    def _features_of(self, steps: Trajectories) -> Array:
        encoded = self._encoded(steps.obs)
        return encoded if steps.hidden is None else self._with_next_state(encoded, steps.hidden)

    def _next_values(self, steps: Trajectories, value: Array) -> Array:
        if self._gru is None:
            return super()._next_values(steps, value)
        # The next row's stored state may come from older weights, so its value is not the successor's.
        width = self._encoder.output.size
        encoded = np.roll(self._features[:, :width], -1, axis=0)
        encoded[steps.ends] = self._encoded(nested.take(steps.next_obs, steps.ends))
        return self._values(self._with_next_state(encoded, self._features[:, width:]))

    def _with_next_state(self, encoded: Array, state: Array) -> Array:
        assert self._gru is not None
        return np.concatenate([encoded, Unrolled(self._gru, encoded, state, np.array([len(state)])).states], 1)

    def _encoded(self, obs: Nested) -> Array:
        x = super()._encoded(obs)
        if not self._layers:
            return x
        features = np.empty((len(x), self._encoder.output.size), np.float32)
        run_forward(self._encoder.table, x.reshape(len(x), -1), features)
        return features
