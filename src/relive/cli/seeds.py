"""`relive train --seeds`."""

import sys
from pathlib import Path
from typing import Any

from relive.cli.quoting import quoted
from relive.cli.training import config_from, run_training
from relive.config.budget import is_chosen
from relive.config.loading import layers_of
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.files import write_csv
from relive.envs.godot.opening import sharing_games
from relive.runs.folder import RunFolder
from relive.runs.report import write_report
from relive.runs.report.runs import read_runs, record_fresh_score
from relive.runs.report.scores import headline_score
from relive.train.evaluation.stored_run import evaluate_run
from relive.train.interrupts import Interrupts


def train_seeds(
    seeds: list[int],
    preset: str | None,
    file: Path | None,
    overrides: dict[str, Any],
    parent: Path | None,
    resume: bool,
    init_from: Path | None,
) -> None:
    """One after the other, each in a folder `seed-N` of the parent."""
    if "train.seed" in overrides or len(set(seeds)) < len(seeds):
        raise InputError("--seeds takes distinct seeds, and does not go with --seed.")
    if resume and parent is None:
        raise InputError("--resume with --seeds needs the --run-dir that holds them.")
    if parent is not None and resume and preset is None and file is None:
        file = min(parent.glob("seed-*/config.yaml"), default=None)
        if file is None and "env.id" not in overrides:
            raise InputError(f"There is no run to resume in {parent}.")
    config, *_ = [config_from(preset, file, overrides | {"train.seed": seed}) for seed in seeds]
    if config.env.id is None:
        raise InputError("--seeds compares runs in an env, and env.id is not set.")
    parent = parent or RunFolder.unused(config.name).path
    runs = {seed: RunFolder(parent / f"seed-{seed}") for seed in seeds}
    for run in runs.values():
        run.check_free(resume=resume)
    rows, episodes = [], config.train.eval_episodes or 10
    try:
        # Also between two runs, a signal ends the command in the usual way.
        with Interrupts().listening(), sharing_games():
            for seed, run in runs.items():
                print(f"Seed {seed}")
                goes_on = resume and run.config_file.exists()
                if not run_training(preset, file, overrides | {"train.seed": seed}, run.path, goes_on, init_from):
                    return
                if config_from(None, run.config_file, {}).train.choose_settings is False:
                    # Seeds are comparable only with the same settings, and each probe would choose its own.
                    preset, file, overrides = None, run.config_file, _beside_stored(overrides, config)
                result = evaluate_run(run.path, episodes=episodes, seed=seed, trust=True, show_progress=print)
                record_fresh_score(run, result.summary())
                marks = {"cut_episodes": result.cut_episodes, "sampled": int(result.sampled)}
                rows.append({"seed": seed, "run": str(run.path), **result.summary(), **marks})
                print()
    except KeyboardInterrupt:
        sys.exit(f"Interrupted. Continue by adding --resume --run-dir {quoted(parent)} to the command.")
    score = headline_score(read_runs([run.path for run in runs.values()]))
    print(f"Score: {score.meaning}")
    print(*(f"  seed {row['seed']}: {row['mean_return']:.2f}" for row in rows), sep="\n")
    print(f"Interquartile mean, with its 95% interval: {score}")
    write_csv(parent / "seeds.csv", rows)
    print(f"Wrote {parent / 'seeds.csv'} and {write_report([parent])}")


def _beside_stored(overrides: dict[str, Any], given: Config) -> dict[str, Any]:
    """Return the overrides that still apply on top of a run's config.yaml."""
    kept = {
        key: value for key, value in overrides.items() if key not in ("agent", "agent.name", "train.choose_settings")
    }
    if is_chosen("eval_interval", layers_of(given)):
        kept["train.eval_interval"] = given.train.eval_interval
    return kept
