"""A study's folder, and its trials in Optuna's database. Every change is a transaction, so a kill loses nothing."""

import math
import sqlite3
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import DatabaseError

from relive.config.files import parse_yaml, to_yaml
from relive.core.errors import InputError
from relive.core.files import remove, rename
from relive.core.seeding import derive_seed
from relive.experiments.jobs import Done
from relive.experiments.tuning.plan import Plan

DATABASE_FILE = "study.db"
FORMAT_VERSION = 1
_NAME = "relive"
_RANDOM_TRIALS = 8


@dataclass(frozen=True)
class Trial:
    number: int
    values: dict[str, Any]
    """Of the searched keys. Trial 0 has none, as it is the config as given."""
    draws: dict[str, Any]
    """What Optuna drew for each key."""
    state: Literal["running", "finished", "pruned", "failed"]
    result: Done | None
    early_scores: dict[int, float]
    """By the rung of the pruner at which they were taken."""
    error: str | None

    @property
    def score(self) -> float:
        """Its final score, or else its latest early one, or else NaN."""
        if self.result is not None:
            return self.result.score
        return self.early_scores[max(self.early_scores)] if self.early_scores else math.nan


class Study:
    """The trials of a search, the results of its finalists, and the seconds that it has spent."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        file = folder / DATABASE_FILE
        try:
            self._storage = _storage_in(file)
            self._study = optuna.load_study(study_name=_NAME, storage=self._storage)
            self._notes = self._study.user_attrs
        except (DatabaseError, KeyError, RuntimeError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"Cannot read the study in {file}: {cause} Its trials' folders are untouched.") from None
        if self._notes["format"] > FORMAT_VERSION:
            raise InputError(f"{file} was written by a later relive. Upgrade to continue it.")
        self.plan = Plan.from_data(parse_yaml(self._notes["plan"], str(file)), file)
        self._sign = -1 if self.plan.settings.minimize else 1
        self._study.pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2)
        self._open: dict[int, optuna.Trial] = {}
        for frozen in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            self._take_up(frozen.number)
        self.trials = [self._read(frozen) for frozen in self._study.get_trials(deepcopy=False) if frozen.params]

    @classmethod
    def create(cls, folder: Path, plan: Plan, **notes: Any) -> "Study":
        draft = folder / f".{DATABASE_FILE}"
        remove(draft)
        storage = _storage_in(draft)
        direction = StudyDirection.MINIMIZE if plan.settings.minimize else StudyDirection.MAXIMIZE
        study = optuna.create_study(study_name=_NAME, storage=storage, direction=direction)
        for key, value in {"format": FORMAT_VERSION, "plan": to_yaml(plan.as_data()), **notes}.items():
            study.set_user_attr(key, value)
        # Trial 0 is the config as given, of which the sampler learns the nearest point in its space.
        for values in filter(None, [plan.own_values, plan.suggested]):
            study.enqueue_trial({key: plan.space[key].nearest(value) for key, value in values.items()})
        storage.engine.dispose()
        rename(draft, folder / DATABASE_FILE)
        return cls(folder)

    def close(self) -> None:
        self._storage.engine.dispose()

    def recall(self, key: str, default: Any = None) -> Any:
        return self._notes.get(key, default)

    def remember(self, key: str, value: Any) -> None:
        self._study.set_user_attr(key, value)
        self._notes[key] = value

    def ask(self) -> Trial:
        """Begin a new trial."""
        self._seed_sampler(len(self.trials))
        number = self._study.ask().number
        self._take_up(number)
        self.trials.append(self._reread(number))
        return self.trials[number]

    def should_prune(self, number: int, rung: int, score: float) -> bool:
        """Note a trial's score at a rung, and say whether it is in the worse half of those that came this far."""
        trial = self._open[number]
        trial.report(score, rung)
        self.trials[number] = self._reread(number)
        # The config as given is always trained to its end, to show what the search has gained.
        return trial.should_prune() and number > 0

    def finish(self, number: int, result: Done) -> None:
        self._open[number].set_user_attr("result", asdict(result))
        self._tell(number, result.score, TrialState.COMPLETE)

    def prune(self, number: int) -> None:
        self._tell(number, None, TrialState.PRUNED)

    def fail(self, number: int, error: str) -> None:
        self._open[number].set_user_attr("error", error)
        # The sampler ignores a failed trial, and would draw its like again. It avoids a pruned one.
        self._tell(number, None, TrialState.PRUNED)

    def final_results(self, number: int) -> dict[int, Done | None]:
        """Return a trial's results on fresh seeds, by seed. None stands for a run that failed."""
        results = self.recall(f"finals/{number}", {})
        return {int(seed): result and Done(**result) for seed, result in results.items()}

    def finish_final(self, number: int, seed: int, result: Done | None) -> None:
        key = f"finals/{number}"
        self.remember(key, self.recall(key, {}) | {str(seed): result and asdict(result)})

    def merit(self, result: Done) -> tuple[float, ...]:
        """Return what results are ranked by. Of equal scores, the one that was reached sooner and kept is better."""
        score, curve = self._sign * result.score, self._sign * result.mean_evaluation
        # Fresh episodes are played in a curriculum's last stage, but a logged metric is of whichever the run reached.
        return (result.stage, score, curve) if self.plan.settings.metric else (score, result.stage, curve)

    def ranked(self) -> list[Trial]:
        """Return the trials that have ended, best first."""
        return sorted((trial for trial in self.trials if trial.state != "running"), key=self.standing, reverse=True)

    def standing(self, trial: Trial) -> tuple[float, ...]:
        """Return what trials are ranked by. A pruned one goes by how far it came, and then by its score there."""
        if trial.result is not None:
            return math.inf, *self.merit(trial.result)
        rung = 0 if trial.state == "failed" else max(trial.early_scores, default=0)
        return rung, self._sign * trial.early_scores.get(rung, 0.0)

    def _seed_sampler(self, number: int) -> None:
        """A seed for each trial, since a resumed study would otherwise draw its first trials again."""
        seed = derive_seed(self.plan.sections["train"]["seed"], number) % 2**32
        with _without_notices():
            self._study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, seed=seed, multivariate=True, constant_liar=True
            )

    def _take_up(self, number: int) -> None:
        """Give a running trial its values. A kill may have left it with only some of them."""
        self._seed_sampler(number)
        study_id = self._storage.get_study_id_from_name(_NAME)
        trial = optuna.Trial(self._study, self._storage.get_trial_id_from_study_id_trial_number(study_id, number))
        with _without_notices():
            for key, dimension in self.plan.space.items():
                dimension.draw(trial, key)
        self._open[number] = trial

    def _tell(self, number: int, value: float | None, state: TrialState) -> None:
        self._study.tell(self._open.pop(number), value, state)
        self.trials[number] = self._reread(number)

    def _reread(self, number: int) -> Trial:
        study_id = self._storage.get_study_id_from_name(_NAME)
        return self._read(
            self._storage.get_trial(self._storage.get_trial_id_from_study_id_trial_number(study_id, number))
        )

    def _read(self, frozen: FrozenTrial) -> Trial:
        draws: Mapping[str, Any] = frozen.params
        values = {key: dimension.value_of(draws[key]) for key, dimension in self.plan.space.items()}
        error, result = frozen.user_attrs.get("error"), None
        state: Literal["running", "finished", "pruned", "failed"] = "running"
        if frozen.state == TrialState.COMPLETE:
            state, result = "finished", Done(**frozen.user_attrs["result"])
        elif frozen.state.is_finished():
            state = "pruned" if error is None else "failed"
        number = frozen.number
        return Trial(number, values if number else {}, dict(draws), state, result, frozen.intermediate_values, error)


def _storage_in(file: Path) -> optuna.storages.RDBStorage:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # The URL only names the dialect: SQLAlchemy 2.0 would cut a path at a question mark.
    connect = partial(sqlite3.connect, file.resolve(), check_same_thread=False)
    return optuna.storages.RDBStorage(f"sqlite:///{DATABASE_FILE}", engine_kwargs={"creator": connect})


@contextmanager
def _without_notices() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        yield
