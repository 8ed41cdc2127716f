"""The average of a policy's play over time, as in fictitious play, and a network that imitates it."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from relive.agents.common.actor_critic import ActorCritic
from relive.core import nested
from relive.core.nested import Array, Nested
from relive.nets.distributions import masked
from relive.nets.optimizer import Adam

_MOST_ROWS, _MOST_BYTES = 2**16, 2**25
_BATCH_SIZE = 256


class VisitTable:
    """A row for each distinct observation, with a fading count of its visits and the sum of their probabilities.

    Once it is full, the less visited half is dropped.
    """

    def __init__(self, most_rows: int = _MOST_ROWS) -> None:
        self._most_rows = most_rows
        self.columns: Nested = None
        self._rows: dict[bytes, int] = {}

    def add(self, obs: Nested, probabilities: Array, share: float) -> None:
        """Fade what is there by `share`, and add visits [T] that weigh as much. `probabilities` is [T, logits]."""
        keys = _keys(obs)
        if self.columns is not None and len(self._rows) >= min(self._most_rows, _MOST_BYTES // len(keys[0])):
            self._keep(nested.take(self.columns, np.argsort(self.columns["visits"])[len(self._rows) // 2 :]))
        known = len(self._rows)
        rows = np.array([self._rows.setdefault(key, len(self._rows)) for key in keys])
        if len(self._rows) > known:
            distinct, first = np.unique(rows, return_index=True)
            new = first[distinct >= known]
            blank = {"obs": nested.take(obs, new), "sums": 0 * probabilities[new], "visits": np.zeros(len(new))}
            self.columns = blank if self.columns is None else nested.concatenate([self.columns, blank])
        for name, values in (("sums", probabilities), ("visits", 1)):
            self.columns[name] *= 1 - share
            np.add.at(self.columns[name], rows, share * values)

    def sample(self, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        """Return rows. Rare observations come up more often than they were seen, since a rival may seek them out."""
        weights = np.sqrt(self.columns["visits"])
        return rng.choice(len(weights), shape, p=weights / weights.sum())

    def read(self, rows: Array) -> tuple[Nested, Array]:
        """Return the observations [B, ...] and their mean probabilities [B, logits]."""
        part = nested.take(self.columns, rows)
        return part["obs"], part["sums"] / part["visits"][:, None]

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [] if self.columns is None else [self.columns]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._keep(nested.copy(state["parts"][0]) if state["parts"] else None)

    def _keep(self, columns: Nested) -> None:
        self.columns = columns
        self._rows = {} if columns is None else {key: row for row, key in enumerate(_keys(columns["obs"]))}


class ActionAverage:
    """`module` is a copy of a policy that learns to play as the policy has on average."""

    def __init__(self, policy: ActorCritic, *, fused: bool) -> None:
        self._policy = policy
        self.module = deepcopy(policy)
        self._optimizer = Adam(self.module.actor, compiled=fused)
        self._table = VisitTable()

    @staticmethod
    def fits(policy: ActorCritic) -> bool:
        """Say whether a policy's play is a table's row for each observation, and its critic needs no encoder."""
        return not (policy.state_size or policy.codec.control_count or list(policy.actor.encoder.parameters()))

    def add(self, obs: Nested, share: float) -> None:
        """Move the average this share of the way to how the policy now plays at these observations [T, ...]."""
        with torch.no_grad():
            probabilities = _log_probabilities(self._policy, obs).exp()
        self._table.add(obs, probabilities.cpu().numpy().astype(float), share)

    def imitate(self, gradient_steps: int, learning_rate: float, rng: np.random.Generator) -> None:
        for rows in self._table.sample((gradient_steps, _BATCH_SIZE), rng):
            obs, wanted = self._table.read(rows)
            log_probabilities = _log_probabilities(self.module, obs)
            cross_entropy = -(torch.from_numpy(wanted).to(log_probabilities) * log_probabilities).sum(1).mean()
            self._optimizer.minimize(cross_entropy, learning_rate)
        self.module.critic.load_state_dict(self._policy.critic.state_dict())

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        return {"module": self.module, "optimizer": self._optimizer, "table": self._table}


def _log_probabilities(policy: ActorCritic, obs: Nested) -> torch.Tensor:
    """Return [B, logits]. Each choice has its own columns."""
    logits = masked(policy.actor(policy.tensors(obs)), policy.legal(obs))
    return torch.cat([logits[:, columns].log_softmax(1) for columns in policy.codec.columns], 1)


def _keys(obs: Nested) -> list[bytes]:
    leaves = [np.ascontiguousarray(leaf) for _, leaf in sorted(nested.named_leaves(obs, ""), key=lambda pair: pair[0])]
    flat = np.concatenate([leaf.reshape(len(leaf), -1).view(np.uint8) for leaf in leaves], axis=1)
    return [row.tobytes() for row in flat]
