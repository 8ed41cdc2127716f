"""Runs a study: trials while there is time, and then its finalists on fresh seeds."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from relive.experiments.jobs import Done, Failed, Job, Message, Note, Progress, Scoring, Stopped
from relive.experiments.runner import Runner, error_of
from relive.experiments.tuning.finals import SECONDS_TO_START, finalists, fresh_seeds, seconds_of_finals
from relive.experiments.tuning.study import Study, Trial

_RUNGS = {1: 0.25, 2: 0.55}
"""The shares of its budget at which a trial may be pruned. They lie just past two of a timed run's evaluations."""
_EPISODES = 10
_MOST_EPISODES_OF_A_TRIAL, _MOST_EPISODES_OF_A_FINAL = 50, 100
_FAILURES_IN_A_ROW = 10
_SECONDS_BETWEEN_SAVES = 1.0
_SECONDS_OF_SILENCE = 300.0
"""A run that says nothing for this long, beyond its whole budget, counts as hung. Compiling can take minutes."""


class StudyClock:
    """The seconds of a study, over all its starts. As in a run, the time of compiling kernels does not count."""

    def __init__(self, study: Study, started_at: float, limit: float) -> None:
        self.limit = limit
        self._study = study
        self._began_at = started_at - study.recall("spent", 0.0)
        self._saved_at = started_at
        self._compiling: dict[str, float] = {}
        self._paused = 0.0

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began_at - self._paused

    def note_compiling(self, job: Job, seconds: float, width: int) -> None:
        self._paused += max(seconds - self._compiling.get(job.name, 0.0), 0.0) / width
        self._compiling[job.name] = seconds

    def save(self, *, now: bool = False) -> None:
        if now or time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:
            self._study.remember("spent", self.spent)
            self._saved_at = time.monotonic()


class Search:
    """The loop of a study. `show` is given every message of a job."""

    def __init__(
        self, study: Study, runner: Runner, clock: StudyClock, most_trials: float, show: Callable[[Job, Message], None]
    ) -> None:
        self._study = study
        self._runner = runner
        self._clock = clock
        self._most_trials = most_trials
        self._show = show
        self._numbers: dict[str, int] = {}
        self._hung: set[str] = set()
        self._pruned: set[str] = set()
        self._failures_in_a_row = 0
        self._has_lost_tracker = False

    def trials(self) -> Iterator[Trial]:
        """Run the trials, those that a kill cut short first, and yield each once it has ended."""
        study = self._study
        for trial in study.trials:
            if trial.state == "running":
                self._submit_trial(trial)
        while self._runner.jobs or self._wants_trial():
            while self._runner.has_room and self._wants_trial():
                self._submit_trial(study.ask())
            for job, message in self._poll():
                number = self._numbers[job.name]
                if study.trials[number].state == "running":
                    self._follow_trial(job, number, message)
                    if study.trials[number].state != "running":
                        yield study.trials[number]

    def finals(self) -> Iterator[tuple[Trial, int, Done | Failed]]:
        """Train each finalist on each fresh seed, and yield the trial, the seed and the ending of each run."""
        study, pending = self._study, {}
        for seed in fresh_seeds(study, self._runner.width, self._clock.limit):
            for trial in finalists(study):
                if study.final_results(trial.number).get(seed) is None:
                    job = self._job(f"trial {trial.number}, seed {seed}", final_folder(study, trial, seed), trial, seed)
                    pending[job.name] = trial, seed
                    self._runner.submit(job)
        while self._runner.jobs:
            for job, message in self._poll():
                if isinstance(message, Done | Failed):
                    trial, seed = pending[job.name]
                    study.finish_final(trial.number, seed, message if isinstance(message, Done) else None)
                    yield trial, seed, message

    def _wants_trial(self) -> bool:
        study, width = self._study, self._runner.width
        if len(study.trials) >= self._most_trials:
            return False
        if len(study.trials) < 2 or self._clock.limit == math.inf:
            return True
        best = finalists(study)
        seconds = [trial.result.seconds for trial in best if trial.result is not None]
        of_a_trial = max(seconds, default=study.plan.trial_seconds or 0) + SECONDS_TO_START
        of_finals = seconds_of_finals(study, len(fresh_seeds(study, width, self._clock.limit)), width)
        return self._clock.spent + of_a_trial + of_finals <= self._clock.limit

    def _submit_trial(self, trial: Trial) -> None:
        job = self._job(f"trial {trial.number}", trial_folder(self._study, trial), trial, None)
        self._numbers[job.name] = trial.number
        self._runner.submit(job)

    def _job(self, name: str, folder: Path, trial: Trial, fresh_seed: int | None) -> Job:
        """All trials have the same seed and the same fresh episodes, so that their scores differ less by luck."""
        plan = self._study.plan
        train = plan.sections["train"]
        seed = train["seed"] if fresh_seed is None else fresh_seed
        most = _MOST_EPISODES_OF_A_TRIAL if fresh_seed is None else _MOST_EPISODES_OF_A_FINAL
        scoring = Scoring(seed, train["eval_episodes"] or _EPISODES, most, plan.settings.metric)
        overrides = plan.overrides | plan.overrides_for(trial.values) | {"train.seed": seed}
        overrides["train.max_seconds"] = plan.trial_seconds if fresh_seed is None else plan.final_seconds
        if self._has_lost_tracker:
            overrides["train.trackers"] = []
        init_from = None if plan.init_from is None else Path(plan.init_from)
        return Job(name, folder, plan.sections, overrides, scoring, init_from, keeps_buffer=False)

    def _poll(self) -> Iterator[tuple[Job, Message]]:
        self._clock.save()
        self._stop_hung_jobs()
        for job, message in self._runner.poll():
            if isinstance(message, Progress):
                self._clock.note_compiling(job, message.compiling_seconds, self._runner.width)
            if isinstance(message, Done) and message.has_lost_tracker and not self._has_lost_tracker:
                self._has_lost_tracker = True  # Waiting for it at the end of each run would use up the study.
                self._show(job, Note("A tracker has failed, so the study's later runs are not tracked."))
            if isinstance(message, Stopped) and job.name in self._hung:
                message = Failed("crashed", "It hung. Set env.step_timeout to have a hung env replaced.")
            elif isinstance(message, Stopped) and job.name not in self._pruned:
                raise KeyboardInterrupt  # By `relive control`, or by a signal that only this run got.
            self._show(job, message)
            yield job, message

    def _stop_hung_jobs(self) -> None:
        """A timed run ends by itself, unless its env hangs. One such env must not hold up the study for ever."""
        seconds = self._study.plan.final_seconds
        for job, silence in self._runner.silences():
            if seconds is not None and silence > seconds + _SECONDS_OF_SILENCE:
                self._hung.add(job.name)
                self._runner.stop(job)

    def _follow_trial(self, job: Job, number: int, message: Message) -> None:
        study = self._study
        if isinstance(message, Progress):
            if self._should_prune(study.trials[number], message):
                study.prune(number)
                self._pruned.add(job.name)
                self._runner.stop(job)
        elif isinstance(message, Done):
            self._failures_in_a_row = 0
            study.finish(number, message)
        elif isinstance(message, Failed):
            self._fail(job, number, message)

    def _should_prune(self, trial: Trial, progress: Progress) -> bool:
        rung = max((rung for rung, share in _RUNGS.items() if share <= progress.share < 1), default=None)
        if rung is None or rung in trial.early_scores or math.isnan(progress.score):
            return False
        is_behind = self._study.should_prune(trial.number, rung, progress.score)
        # Under a curriculum, a trial that is still in an easy stage would look the best.
        return is_behind and self._study.plan.settings.prune and not self._study.plan.sections.get("curriculum")

    def _fail(self, job: Job, number: int, failure: Failed) -> None:
        """A fault of the config as given, or of every trial, ends the study. The trial stays open for a resume."""
        self._failures_in_a_row += failure.kind != "diverged"
        if number == 0 and failure.kind != "diverged":
            raise error_of(failure, "The config as given fails, before any search.")
        if self._failures_in_a_row >= _FAILURES_IN_A_ROW:
            raise error_of(failure, f"{_FAILURES_IN_A_ROW} trials in a row have failed. The last was {job.name}.")
        self._study.fail(number, failure.text)


def trial_folder(study: Study, trial: Trial) -> Path:
    return study.folder / "trials" / str(trial.number)


def final_folder(study: Study, trial: Trial, seed: int) -> Path:
    return study.folder / "finals" / f"trial-{trial.number}-seed-{seed}"
