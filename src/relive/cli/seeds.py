"""`relive train --seeds`."""

import sys
from pathlib import Path
from typing import Any

from relive.cli.board import Board
from relive.cli.quoting import quoted
from relive.cli.training import announce_compiling, config_from, print_choices, with_choosing
from relive.config.schema import Config
from relive.core.cores import limited_cores
from relive.core.errors import InputError
from relive.core.files import write_csv
from relive.envs.godot.opening import sharing_games
from relive.experiments.jobs import Done, Ending, Failed, Job, Progress, Scoring
from relive.experiments.placement import open_runner
from relive.experiments.runner import Runner, error_of
from relive.experiments.settling import chosen_keys, settle_once, whole_sections, without_ray
from relive.runs.folder import RunFolder
from relive.runs.report import write_report
from relive.runs.report.runs import read_runs
from relive.runs.report.scores import as_score, headline_score
from relive.train.interrupts import Interrupts


def train_seeds(
    seeds: list[int],
    preset: str | None,
    file: Path | None,
    overrides: dict[str, Any],
    parent: Path | None,
    resume: bool,
    init_from: Path | None,
    jobs: int | None = None,
) -> None:
    """Train each seed in a folder `seed-N` of the parent, `jobs` of them at once, and summarise them."""
    if "train.seed" in overrides or len(set(seeds)) < len(seeds):
        raise InputError("--seeds takes distinct seeds, and does not go with --seed.")
    if resume and parent is None:
        raise InputError("--resume with --seeds needs the --run-dir that holds them.")
    begun = _begun_runs(parent) if resume and parent is not None else []
    if resume and not begun and preset is None and file is None and "env.id" not in overrides:
        raise InputError(f"There is no run to resume in {parent}.")
    configs = {seed: _config_of(seed, preset, file, overrides, begun) for seed in seeds}
    config = configs[seeds[0]]
    if config.env.id is None:
        raise InputError("--seeds compares runs in an env, and env.id is not set.")
    if config.ray and any(config_from(None, None, {}, run).ray for run in begun):
        jobs = 1  # These runs began with actors of their own.
    for seed in seeds if parent is not None else ():
        RunFolder(Path(parent or "", f"seed-{seed}")).check_free(resume=resume)
    announce_compiling()
    try:
        # Also between two runs, a signal ends the command in the usual way.
        with Interrupts().listening(), sharing_games(), open_runner(config, jobs, len(seeds)) as runner:
            with limited_cores(runner.cores):
                sections = _sections_by_seed(configs, init_from, runner.gives_actors)
            parent = parent or RunFolder.unused(sections[seeds[0]]["name"]).path
            print(f"Training {len(seeds)} seed{'s' * (len(seeds) > 1)} in {parent}, {runner.summary}.", flush=True)
            kept, episodes = chosen_keys(config), config.train.eval_episodes or 10
            todo = {
                seed: Job(f"seed {seed}", parent / f"seed-{seed}", own, kept, Scoring(seed, episodes), init_from)
                for seed, own in sections.items()
            }
            results = _run(runner, list(todo.values()), parent)
    except KeyboardInterrupt:
        sys.exit("Interrupted." + (f" {_how_to_continue(parent)}" if parent else ""))
    if results is not None:
        _summarise(parent, todo, results)


def _begun_runs(parent: Path) -> list[RunFolder]:
    return [RunFolder(file.parent) for file in sorted(parent.glob("seed-*/config.yaml"))]


def _config_of(
    seed: int, preset: str | None, file: Path | None, overrides: dict[str, Any], begun: list[RunFolder]
) -> Config:
    """A seed that has not begun takes the stored settings of one that has."""
    overrides = overrides | {"train.seed": seed}
    if not begun:
        return config_from(preset, file, with_choosing(preset, file, overrides))
    own = [run for run in begun if run.path.name == f"seed-{seed}"]
    run = next((run for run in [*own, *begun] if run.numbered_checkpoints()), None)
    if run is None:  # Killed before any checkpoint, so the command may have other settings now.
        if preset is None and file is None and "env.id" not in overrides:
            return config_from(None, None, overrides, begun[0])
        return config_from(preset, file, with_choosing(preset, file, overrides))
    return config_from(preset, file, overrides, run)


def _sections_by_seed(
    configs: dict[int, Config], init_from: Path | None, has_actors: bool
) -> dict[int, dict[str, Any]]:
    first, *_ = configs.values()
    if not first._origin.is_stored:
        settled = settle_once(first if has_actors else without_ray(first), init_from)
        print_choices(settled.choices)
        configs = dict.fromkeys(configs, settled.config)
    sections = {seed: whole_sections(config) for seed, config in configs.items()}
    for seed, own in sections.items():
        own["train"]["seed"] = seed
        own["ray"] = own["ray"] if has_actors else None
    return sections


def _run(runner: Runner, jobs: list[Job], parent: Path) -> dict[str, Done] | None:
    """Return the results by the jobs' names, or None if a run was stopped. One seed's crash lets the others finish."""
    results: dict[str, Done] = {}
    failures: dict[str, Failed] = {}
    has_trained = False
    board = Board(lambda: f"{len(results)} of {len(jobs)} done", repeats_warnings=True)
    with board.shown():
        for job in jobs:
            runner.submit(job)
        while runner.jobs:
            for job, message in runner.poll():
                board.show(job, message)
                has_trained |= isinstance(message, Progress)
                if isinstance(message, Done):
                    results[job.name] = message
                    board.say(f"{job.name}: {_described(message)}")
                elif isinstance(message, Failed):
                    if not has_trained:
                        raise error_of(message, f"{job.name}:")
                    failures[job.name] = message
                    board.say(f"{job.name} failed: {message.text.splitlines()[-1]}")
                elif isinstance(message, Ending):
                    board.say(f"{job.name} was stopped, so the others stop too. {_how_to_continue(parent)}")
                    return None
    for name, failure in failures.items():
        raise error_of(failure, f"{len(failures)} of {len(jobs)} seeds failed, so there is no summary. {name}:")
    return results


def _described(result: Done) -> str:
    how = "finished already" if result.was_finished else f"{result.env_steps:,} steps in {result.seconds:.1f} s"
    return f"{how}, score {as_score(result.score)}"


def _how_to_continue(parent: Path) -> str:
    return f"Continue by adding --resume --run-dir {quoted(parent)} to the command."


def _summarise(parent: Path, jobs: dict[int, Job], results: dict[str, Done]) -> None:
    rows = [{"seed": seed, "run": str(job.folder), **results[job.name].summary} for seed, job in jobs.items()]
    score = headline_score(read_runs([job.folder for job in jobs.values()]))
    print(f"Score: {score.meaning}")
    print(*(f"  seed {seed}: {as_score(results[job.name].score)}" for seed, job in jobs.items()), sep="\n")
    print(f"Interquartile mean, with its 95% interval: {score}")
    write_csv(parent / "seeds.csv", rows)
    print(f"Wrote {parent / 'seeds.csv'} and {write_report([parent])}")
