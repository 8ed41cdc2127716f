"""How well a run does: its learning curve, its best score and random play's."""

import math
from collections.abc import Mapping

from relive.cli.curve import Curve
from relive.runs.folder import RunFolder
from relive.runs.metrics import read_rows
from relive.train import Trainer
from relive.train.scoring import whole_score

_TITLES = {
    "mean_return": "Return in training",
    "eval/mean_return": "Return in evaluation",
    "holdout_loss": "Loss on held-out episodes",
    "loss": "Loss",
}
_LATEST = ("holdout_loss", "holdout_accuracy", "holdout_error", "league/elo")
_STAGE = "curriculum/stage"


class Scoreboard:
    """Starts from the run's stored metrics, so a resumed run shows its whole past."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._curves = {key: Curve() for key in _metrics_to_draw(trainer)}
        self._latest: Mapping[str, float] = {}
        self._best_evaluation = (-math.inf, 0.0)
        self.loss: float | None = None
        """That of the latest update, which may be some reports ago."""
        for row in read_rows(RunFolder(trainer.run_dir)):
            self.add(row)

    def add(self, metrics: Mapping[str, float]) -> None:
        if metrics.get(_STAGE) != self._latest.get(_STAGE):
            self._best_evaluation = (-math.inf, 0.0)
        if whole_score(metrics) >= self._best_evaluation[0]:
            self._best_evaluation = (whole_score(metrics), metrics["env_steps"])
        for key, curve in self._curves.items():
            curve.add(metrics["env_steps"], metrics.get(key, math.nan))
        self._latest = metrics
        self.loss = metrics.get("loss", self.loss)

    @property
    def best(self) -> tuple[float, float] | None:
        """The best score and its step. Self-play keeps no best policy, so there it is that of the best evaluation."""
        if self._trainer.config.league and self._best_evaluation[0] > -math.inf:
            return self._best_evaluation
        return self._trainer.best_score

    def scores(self) -> list[str]:
        """Return the latest return, random play's and the best, as far as they are known and mean something."""
        parts = []
        if self._trainer.agent.maximizes_return:
            if "mean_return" in self._latest:
                parts.append(f"return {rounded(self._latest['mean_return'])}")
            if (random := self._trainer.random_return) is not None:
                parts.append(f"(random {rounded(random)})")
            if best := self.best:
                parts.append(f"best {rounded(best[0])}")
        return parts + [f"{key} {self._latest[key]:.4g}" for key in _LATEST if key in self._latest]

    def chart(self, width: int, *, ascii_only: bool) -> list[str]:
        """Return the first of the curves that has something to show, under its title."""
        for key, curve in self._curves.items():
            baseline = self._trainer.random_return if key.endswith("return") else None
            if lines := curve.draw(width, baseline=baseline, ascii_only=ascii_only):
                return [_TITLES[key], *lines]
        return []

    def verdict(self) -> str | None:
        """Return the best score in a sentence, for the end of a run."""
        if (best := self.best) is None:
            return None
        score, env_steps = best
        random = self._trainer.random_return
        beside = "" if random is None else f" Random play gets {rounded(random)}."
        if self._trainer.config.league:
            beside += " Self-play keeps the last policy."
        return f"The best score is {rounded(score)}, at step {env_steps:,.0f}.{beside}"


def _metrics_to_draw(trainer: Trainer) -> tuple[str, ...]:
    """Return the metrics that could be drawn, the most telling first."""
    if not trainer.agent.maximizes_return:
        return ("loss",)
    if trainer.config.league and not trainer.config.league.is_one_team:
        # The opponents improve too, so the return in training stays level.
        return ("eval/mean_return", "mean_return")
    if trainer.config.offline:
        return ("eval/mean_return", "holdout_loss", "loss")
    return ("mean_return", "eval/mean_return", "loss")


def rounded(value: float) -> str:
    """Return a score with as many digits as matter."""
    if value and not 0.001 <= abs(value) < 1e9:
        return f"{value:.2e}"
    return f"{value:.{3 if 0 < abs(value) < 0.01 else 2 if abs(value) < 2 else 1}f}"
