"""How the learner has done against each opponent in training."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

from relive.core.nested import Array
from relive.league.pool.snapshots import snapshot_name
from relive.league.rating.ratings import performance

_REMEMBERED_GAMES = 200
"""The horizon of the win rates that `prioritized` goes by."""


def label(side: str, opponent: str) -> str:
    """Name an opponent. `side` names those that it plays, or is "" for any."""
    return f"{side}/{opponent}" if side else opponent


class Records:
    def __init__(self) -> None:
        self.history: list[dict[str, Any]] = []
        """For each snapshot: `env_steps`, `elo` by side, and the `results` that led up to it."""
        self._results: dict[str, list[int]] = {}
        """By label: the learner's wins, draws and losses in this alternation."""
        self._recent: dict[str, list[float]] = {}
        """By label: games and wins, fading."""
        self._tags: dict[str, int] = {}
        self._since_report: dict[str, list[int]] = {}
        self._errors: Array = np.zeros((2, 0))

    def tag(self, opponent: str) -> int:
        return self._tags.setdefault(opponent, len(self._tags))

    def add_game(self, opponent: str, score: float) -> None:
        for table in (self._results, self._since_report):
            table.setdefault(opponent, [0, 0, 0])[round(2 - 2 * score)] += 1
        games, wins = np.multiply(self._recent.get(opponent, (0, 0)), 1 - 1 / _REMEMBERED_GAMES).tolist()
        self._recent[opponent] = [games + 1, wins + (score == 1)]

    def add_errors(self, tags: Array, errors: Any) -> None:
        """Take advantages or TD errors [B], as an agent's `error_watcher`."""
        size, errors = len(self._tags), np.abs(errors.cpu().numpy() if hasattr(errors, "cpu") else errors).ravel()
        sums = np.array([np.bincount(tags, minlength=size), np.bincount(tags, errors, size)], float)
        sums[:, : self._errors.shape[1]] += self._errors
        self._errors = sums

    def win_rates(self, side: str) -> Array:
        """Return the learner's against each snapshot of a side, [snapshots]. An unplayed one counts as even."""
        labels = (label(side, snapshot_name(index)) for index in range(len(self.history)))
        games, wins = np.array([self._recent.get(name, (0, 0)) for name in labels]).T
        return (wins + 1) / (games + 2)

    def end_alternation(self, env_steps: int, rivals: Mapping[str, str]) -> None:
        """Rate each side by its games against snapshots. `rivals` has what the labels call each one's other sides."""
        elo = dict.fromkeys(rivals, 0.0)
        for side, rival in rivals.items() if self.history else ():
            others = [name for name in rivals if name != side] or [side]
            strengths = (fmean(entry["elo"][name] for name in others) for entry in self.history)
            known = {label(rival, snapshot_name(index)): strength for index, strength in enumerate(strengths)}
            games = [(known[name], *result) for name, result in self._results.items() if name in known]
            elo[side] = performance(np.reshape(games, (-1, 4)), self.history[-1]["elo"][side])
        self.history.append({"env_steps": env_steps, "elo": elo, "results": self._results})
        self._results = {}

    def measure(self) -> dict[str, float]:
        """Return what happened since the last call."""
        metrics: dict[str, float] = {"league/snapshots": len(self.history)}
        metrics |= {f"league/{label(side, 'elo')}": elo for side, elo in self.history[-1]["elo"].items()}
        if self._since_report:
            total = np.sum(list(self._since_report.values()), axis=0)
            metrics["league/win_rate"] = float(total[0] / total.sum())
        for name, (wins, draws, losses) in self._since_report.items():
            games = wins + draws + losses
            metrics |= {f"opponent/{name}/games": games, f"opponent/{name}/win_rate": wins / games}
        for name, (count, total) in zip(self._tags, self._errors.T.tolist(), strict=False):
            if count:
                metrics[f"opponent/{name}/learning"] = total / count
        self._since_report, self._errors = {}, np.zeros((2, 0))
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "results": self._results, "recent": self._recent, "tags": self._tags}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.history, self._results, self._recent, self._tags = (
            state[key] for key in ("history", "results", "recent", "tags")
        )
