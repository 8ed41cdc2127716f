"""The settings and calls of every buffer that has priorities."""

from typing import Any

from relive.replay.buffers.common import StoredBuffer
from relive.replay.inputs import arguments
from relive.replay.inputs.arguments import Fixed, Setting
from relive.replay.inputs.casting import as_errors, as_ids
from relive.replay.selectors.prioritized import Prioritized
from relive.replay.selectors.proportional import Proportional


class WeightedBuffer(StoredBuffer):
    alpha = Fixed(lambda name, alpha: arguments.number(name, alpha, 0, 100))
    beta0 = Setting(arguments.fraction)
    beta_steps = Setting(lambda name, steps: arguments.count(name, steps, 0))
    eps = Setting(arguments.non_negative)

    def __init__(
        self,
        capacity: int,
        *,
        alpha: float,
        beta0: float = 0.4,
        beta_steps: int = 1_000_000,
        eps: float = 1e-6,
        **options: Any,
    ) -> None:
        super().__init__(capacity, **options)
        self.alpha, self.beta0, self.beta_steps, self.eps = alpha, beta0, beta_steps, eps
        self._selector = Proportional(self.alpha) if self.alpha else Prioritized(0.0)

    @property
    def beta(self) -> float:
        """The exponent of the importance weights now. It reaches 1 after `beta_steps` added transitions."""
        added = self.added
        return 1.0 if added >= self.beta_steps else self.beta0 + (1 - self.beta0) * added / self.beta_steps

    def update_priorities(self, ids: Any, td_errors: Any) -> None:
        """Set priorities to `abs(td_error) + eps`, from arrays or tensors [B] or [B, 1].

        Evicted ids are ignored, and of duplicates the last wins.
        """
        ids = as_ids(ids, "ids")
        errors = as_errors(td_errors, len(ids))
        with self._lock:
            self._selector.update(ids, errors, self.eps)

    def _beta(self, beta: float | None) -> float:
        return self.beta if beta is None else arguments.non_negative("beta", beta)

    def _describe_priorities(self, name: str = "PER") -> list[str]:
        return [f"{name}(α={self.alpha:g}, β={self.beta0:g}→1)" if self.alpha else "uniform"]
