"""A critic that reads a game's whole state beside one player's observation, as in MAPPO (Yu et al. 2022)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from relive.agents.common.policy import BasePolicy
from relive.agents.common.rollout import Trajectories
from relive.core import nested
from relive.core.nested import Array, Nested
from relive.nets.mlp import ScaledMLP

_ROWS_AT_ONCE = 1024
_PLAIN_INPUTS: dict[str, Any] = {
    "planes": [],
    "centre": None,
    "encoder": None,
    "filters": None,
    "subtract_background": False,
}
"""These settings describe the observation alone."""


class _Values(BasePolicy):
    """It never acts. Being a policy gives it the usual normaliser and encoder."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any) -> None:
        super().__init__(observation_space, action_space, config)
        self.encoder = self.new_encoder()
        self.mlp = ScaledMLP(self.encoder.size, config.hidden, 1, config.activation)
        self.mlp.orthogonal(1.0)

    def forward(self, inputs: Nested) -> torch.Tensor:
        return self.mlp(self.encoder(self.tensors(inputs)))[:, 0]


class CentralCritic:
    """It belongs to the agent and not to the policy, so a stored policy needs no state to act."""

    def __init__(self, agent: Any, state_space: Space[Any]) -> None:
        self._agent = agent
        scaling = {"normalize_observations": agent.config.normalize_observations is True or "auto"}
        config = agent.config.model_copy(update=_PLAIN_INPUTS | scaling)
        inputs = spaces.Tuple([agent.observation_space, state_space])
        with agent.seeded():
            self._network = _Values(inputs, agent.action_space, config).to(agent.device).eval()
        self._optimizer = agent.new_optimizer(self._network, eps=1e-5)

    def values(self, steps: Trajectories) -> tuple[Array, Array]:
        """Return the value of each step and of its successor, both [T]."""
        state, next_state = steps.env_states
        value = self._predict((steps.obs, state), len(steps.ends))
        # Inside a trajectory, the successor is the next row.
        next_value = np.roll(value, -1)
        next_value[steps.ends] = self._predict(nested.take((steps.next_obs, next_state), steps.ends), steps.ends.sum())
        return value, next_value

    def learn(self, steps: Trajectories, returns: Array, rate: float) -> float:
        """Fit the values to `returns` [T], and return the last epoch's mean squared error in units of their spread."""
        agent, network = self._agent, self._network
        inputs = steps.obs, steps.env_states[0]
        if network.normalizer is not None:
            network.normalizer.observe(inputs)
        network.mlp.fit_scale(returns)
        unit = float(network.mlp.std) or 1.0
        for _ in range(agent.config.epochs):
            losses = []
            for rows in np.array_split(
                agent.rng.permutation(len(returns)), -(-len(returns) // agent.config.batch_size)
            ):
                error = network(nested.take(inputs, rows)) - agent.tensor(returns[rows])
                loss = (error / unit).square().mean()
                self._optimizer.minimize(loss, rate)
                losses.append(loss.item())
            if agent.interrupt_check is not None and agent.interrupt_check():
                break
        return float(np.mean(losses))

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self._network.state_dict(), "optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._network.load_state_dict(state["weights"])
        self._optimizer.load_state_dict(state["optimizer"])

    @torch.no_grad()
    def _predict(self, inputs: Nested, count: int) -> Array:
        parts = (nested.take(inputs, slice(begin, begin + _ROWS_AT_ONCE)) for begin in range(0, count, _ROWS_AT_ONCE))
        return torch.cat([self._network(part) for part in parts]).cpu().numpy()
