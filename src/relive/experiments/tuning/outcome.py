"""What a study has found, in words and in best.yaml and trials.csv."""

import math
from collections import Counter
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.stats import rankdata

from relive.config.files import to_yaml
from relive.config.loading import load_config
from relive.core.files import write_csv, write_text
from relive.experiments.tuning.dimensions import shown
from relive.experiments.tuning.finals import standings
from relive.experiments.tuning.importance import Importance, importances
from relive.experiments.tuning.search import final_folder, trial_folder
from relive.experiments.tuning.study import Study, Trial

BEST_FILE, TRIALS_FILE = "best.yaml", "trials.csv"
_FEW_TRIALS = 15


class Outcome:
    """The result of a study that has at least one finished trial."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.standings = standings(study)
        self.winner = self.standings[0]

    @property
    def meaning(self) -> str:
        """What a score is."""
        plan = self.study.plan
        if plan.settings.metric is not None:
            return f"the last {plan.settings.metric}, {'lower' if plan.settings.minimize else 'higher'} being better"
        league = plan.sections.get("league")
        against = f" against the player `{league['eval_opponent']}`" if league and not league["cooperative"] else ""
        return f"the best policy's mean return over fresh episodes{against}"

    @property
    def best_run(self) -> Path:
        """The folder of the winner's best run."""
        trial = self.winner.trial
        results = {seed: result for seed, result in self.winner.results.items() if result is not None}
        if not results:
            return trial_folder(self.study, trial)
        return final_folder(self.study, trial, max(results, key=lambda seed: self.study.merit(results[seed])))

    @cached_property
    def importances(self) -> list[Importance]:
        # Trial 0 may lie outside the space.
        trials = [trial for trial in self.study.ranked() if trial.number]
        levels = sorted({self.study.standing(trial) for trial in trials})
        ranks = rankdata([levels.index(self.study.standing(trial)) for trial in trials])
        return importances(self.study.plan.space, [trial.draws for trial in trials], np.asarray(ranks, float))

    def summary(self) -> list[str]:
        """Return the findings, a sentence or two each."""
        states = Counter(trial.state for trial in self.study.trials)
        counts = ", ".join(f"{states[state]} {state}" for state in ("finished", "pruned", "failed") if states[state])
        given, winner = self.study.trials[0], self.winner
        before = "failed" if given.result is None else f"scored {number(given.score)}"
        who = f"Trial {winner.trial.number}" if winner.trial.number else "The config as given"
        scores = ", ".join("failed" if each is None else number(each.score) for each in winner.results.values())
        if winner.finished:
            result = f"{who} won, with {number(winner.mean)} on fresh seeds ({scores})."
        else:
            result = f"{who} won, but no run on a fresh seed confirms that."
        if winner.trial.number:
            result += f" In the trials it scored {number(winner.trial.score)}, and the config as given {before}."
        return [
            f"{len(self.study.trials)} trials: {counts}. A score is {self.meaning}.",
            result,
            self._what_mattered(),
            *self._cautions(),
        ]

    def changes(self) -> list[tuple[str, str, str]]:
        """Return each key that the winner changes, with its value before and after."""
        before, values = self.study.plan.own_values, self.winner.trial.values
        return [(key, shown(before[key]), shown(value)) for key, value in values.items() if value != before[key]]

    def write_best(self) -> Path:
        """Write a whole config, so that no later change of a preset or a default changes it."""
        plan = self.study.plan
        config = load_config(plan.sections, plan.overrides_for(self.winner.trial.values))
        sections = {key: value for key, value in config.plain().items() if value is not None}
        notes = [*self.summary()[:2], *(f"  {key}: {after}, was {before}" for key, before, after in self.changes())]
        comment = "".join(f"# {line}\n" for note in notes for line in note.splitlines())
        write_text(self.study.folder / BEST_FILE, comment + to_yaml(sections))
        return self.study.folder / BEST_FILE

    def _what_mattered(self) -> str:
        if not self.importances:
            return "The trials are too few, or too alike, to tell which settings mattered."
        if clear := [each.key for each in self.importances if each.is_clear]:
            return f"What clearly mattered: {', '.join(clear)}."
        first = self.importances[0]
        return "No setting clearly mattered more than chance." + f" {first.key} came nearest." * (first.share > 0)

    def _cautions(self) -> list[str]:
        plan, cautions = self.study.plan, []
        train, results = plan.sections["train"], self.winner.finished
        finished = [trial.score for trial in self.study.trials if trial.result is not None]
        if len(finished) > 2 and min(finished) == max(finished) and len(finished) == len(self.study.trials):
            cautions.append("All trials scored the same. The task may be too easy or too hard for runs of this length.")
        if len(self.study.trials) < _FEW_TRIALS and len(plan.space) > 2:
            cautions.append(f"So few trials cover little of {len(plan.space)} keys. More --minutes would find more.")
        if plan.final_seconds is not None and plan.final_seconds < (train["max_seconds"] or math.inf):
            steps = fmean(result.env_steps for result in results) if results else 0
            if not train["step_limit"] or steps < 0.9 * plan.total_steps:
                cautions.append(
                    f"The finalists' runs ended after {plan.final_seconds:g} s, short of the config's own budget, "
                    f"which {BEST_FILE} keeps. Settings that suit a short run may not be the best for a long one."
                )
        if any(result.summary.get("cut_episodes") for result in results):
            cautions.append("Some scored episodes were cut before their end, and count as they stood.")
        return cautions


def write_trials(study: Study) -> Path:
    write_csv(study.folder / TRIALS_FILE, [_row(study, trial) for trial in study.trials])
    return study.folder / TRIALS_FILE


def values_of(study: Study, trial: Trial) -> dict[str, object]:
    return trial.values or study.plan.own_values


def number(score: float) -> str:
    return "none" if math.isnan(score) else f"{score:,.0f}" if abs(score) >= 1_000 else f"{score:.4g}"


def _row(study: Study, trial: Trial) -> dict[str, object]:
    result = trial.result
    row: dict[str, object] = {"trial": trial.number, "state": trial.state}
    row["score"] = "" if math.isnan(trial.score) else trial.score
    row |= {"env_steps": result.env_steps if result else "", "seconds": round(result.seconds, 1) if result else ""}
    row |= {
        key: value if isinstance(value, int | float) else shown(value) for key, value in values_of(study, trial).items()
    }
    return row | {"error": trial.error.splitlines()[-1] if trial.error else ""}
