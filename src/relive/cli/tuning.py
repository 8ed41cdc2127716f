"""`relive tune`."""

import math
import sys
import time
import warnings
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from relive.cli.board import Board
from relive.cli.next_commands import run_arguments
from relive.cli.progress import on_a_clock
from relive.cli.quoting import quoted
from relive.cli.training import announce_compiling, config_from, layers_for, print_choices, with_choosing
from relive.config.layers import Layer
from relive.config.loading import load_config
from relive.config.schema import Config
from relive.config.tuning import TuneConfig
from relive.core.cores import limited_cores
from relive.core.errors import InputError
from relive.core.jit import running_time
from relive.envs.godot.opening import sharing_games
from relive.envs.workers.worker import WorkerError
from relive.experiments.jobs import Done, Failed
from relive.experiments.placement import open_runner
from relive.experiments.runner import Runner
from relive.experiments.settling import without_ray
from relive.experiments.tuning import folder as study_folder
from relive.experiments.tuning.dimensions import shown
from relive.experiments.tuning.outcome import Outcome, number, write_trials
from relive.experiments.tuning.page import write_study_page
from relive.experiments.tuning.plan import make_plan, require_tunable
from relive.experiments.tuning.search import Search, StudyClock
from relive.experiments.tuning.study import Study, Trial
from relive.runs.folder import RunFolder
from relive.train.interrupts import Interrupts

_DEFAULT_SECONDS = 600.0


def run_tuning(
    preset: str | None,
    file: Path | None,
    overrides: dict[str, Any],
    run_dir: Path | None,
    resume: bool,
    init_from: Path | None,
    jobs: int | None,
) -> None:
    """Begin or continue a study."""
    started_at = running_time()
    layers = layers_for(preset, file, overrides)
    folder = study_folder.latest_study() if resume and run_dir is None else run_dir and run_dir.expanduser()
    announce_compiling()
    study = None
    try:
        with Interrupts().listening(), sharing_games(), ExitStack() as resources:
            if resume and folder is not None and study_folder.holds_study(folder):
                study, runner = _continue(folder, layers, jobs, resources)
            elif resume and preset is None and file is None and "env.id" not in overrides:
                raise InputError(f"There is no study to resume in {folder}.")
            else:
                config = config_from(preset, file, with_choosing(preset, file, overrides))
                study, runner = _begin(config, layers, folder, init_from, jobs, resources)
            _search(study, runner, running_time() - started_at)
            _conclude(study)
    except (InputError, WorkerError):
        if study is not None:
            study_folder.discard_if_empty(study.folder)  # The corrected command will want this folder.
        raise
    except KeyboardInterrupt:
        way_on = "" if study is None else f" Continue with: relive tune --resume --run-dir {quoted(study.folder)}"
        sys.exit(f"Interrupted.{way_on}")


def _begin(
    config: Config,
    layers: list[Layer],
    folder: Path | None,
    init_from: Path | None,
    jobs: int | None,
    resources: ExitStack,
) -> tuple[Study, Runner]:
    settings = config.tune or TuneConfig()
    if settings.max_seconds is None and settings.trials is None:
        settings.max_seconds = _DEFAULT_SECONDS
    require_tunable(config, settings)
    if folder is not None:
        study_folder.require_free(folder)
    runner = resources.enter_context(open_runner(config, jobs))
    with limited_cores(runner.cores):
        plan = make_plan(config if runner.gives_actors else without_ray(config), settings, runner.width, init_from)
    # Only now, so that a refused config leaves no folder behind.
    folder = folder or RunFolder.unused(f"{plan.sections['name']}-tune").path
    resources.enter_context(study_folder.locked(folder))
    study_folder.require_free(folder)
    limits = {key: getattr(settings, key) for key in study_folder.LIMIT_KEYS}
    ray = study_folder.own_sections(layers).get("ray")
    study = Study.create(folder, plan, given=study_folder.fingerprint(layers), limits=limits, ray=ray, jobs=jobs)
    print_choices(plan.choices)
    return resources.enter_context(closing(study)), runner


def _continue(folder: Path, layers: list[Layer], jobs: int | None, resources: ExitStack) -> tuple[Study, Runner]:
    resources.enter_context(study_folder.locked(folder))
    study = resources.enter_context(closing(Study(folder)))
    study_folder.require_same(study.recall("given"), layers)
    given = study_folder.own_sections(layers)
    limits = study.recall("limits") | {
        key: value for key, value in given.get("tune", {}).items() if key in study_folder.LIMIT_KEYS
    }
    # As for a run, a config file without the section goes on without the cluster.
    ray = given.get("ray") if any(layer.path for layer in layers) else given.get("ray", study.recall("ray"))
    config = load_config(study.plan.sections | {"tune": limits} | ({} if ray is None else {"ray": ray}))
    assert config.tune is not None
    if config.tune.max_seconds is None and config.tune.trials is None:
        raise InputError("A study needs a limit: --minutes or --trials.")
    study.remember("limits", {key: getattr(config.tune, key) for key in study_folder.LIMIT_KEYS})
    study.remember("ray", ray)
    return study, resources.enter_context(open_runner(config, jobs or study.recall("jobs")))


def _search(study: Study, runner: Runner, seconds_of_start_up: float) -> None:
    limits = study.recall("limits")
    clock = StudyClock(study, time.monotonic() - seconds_of_start_up, limits["max_seconds"] or math.inf)
    board = Board(lambda: _headline(study, clock), repeats_warnings=False)
    search = Search(study, runner, clock, limits["trials"] or math.inf, board.show)
    _introduce(study, runner)
    try:
        with board.shown():
            for trial in search.trials():
                board.say(_described(trial))
                if trial.error is not None:
                    warnings.warn(f"trial {trial.number}: {trial.error}", stacklevel=2)
            for trial, seed, ending in search.finals():
                name = f"trial {trial.number} on the fresh seed {seed}"
                board.say(f"{name}: {number(ending.score) if isinstance(ending, Done) else 'failed'}")
                if isinstance(ending, Failed):
                    warnings.warn(f"{name}: {ending.text}\n--resume tries this run again.", stacklevel=2)
    finally:
        clock.save(now=True)
        write_trials(study)


def _introduce(study: Study, runner: Runner) -> None:
    plan = study.plan
    print(f"Searching these settings of {plan.sections['agent']['name']}:")
    print(*(f"  {key}: {dimension}" for key, dimension in plan.space.items()), sep="\n")
    length = "" if plan.trial_seconds is None else f" take up to {plan.trial_seconds:g} s, and"
    print(f"Trials{length} run {runner.summary}.")
    resumed = f", resumed after {len(study.ranked())} trials" if study.trials else ""
    print(f"Study folder: {study.folder}{resumed}", flush=True)


def _headline(study: Study, clock: StudyClock) -> str:
    spent = on_a_clock(clock.spent) + ("" if clock.limit == math.inf else f"/{on_a_clock(clock.limit)}")
    ended = study.ranked()
    best = f", best {number(ended[0].score)} (trial {ended[0].number})" if ended and ended[0].result else ""
    return f"{spent}  {len(ended)} trials{best}"


def _described(trial: Trial) -> str:
    result = {"finished": number(trial.score), "pruned": f"pruned at {number(trial.score)}"}.get(trial.state, "failed")
    values = ", ".join(f"{key.partition('.')[2]} {shown(value)}" for key, value in trial.values.items())
    return f"trial {trial.number}: {result}  ({values or 'the config as given'})"


def _conclude(study: Study) -> None:
    if not any(trial.result for trial in study.trials):
        sys.exit(f"No trial finished, so there is no result. {write_trials(study)} has the errors.")
    outcome = Outcome(study)
    best = outcome.write_best()
    print("", *outcome.summary(), sep="\n")
    for key, before, after in outcome.changes():
        print(f"  {key}: {after}, was {before}")
    print(f"Wrote {best} and {write_study_page(outcome)}")
    weights = "" if study.plan.init_from is None else f" --init-from {quoted(study.plan.init_from)}"
    print(f"Train with the result: relive train --config {quoted(best)}{weights}")
    config = load_config(study.plan.sections)
    if config.env.id is not None:
        print(f"Or use its best run as it is: relive eval {run_arguments(config, outcome.best_run)}")
