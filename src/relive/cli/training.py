"""`relive train`."""

import shutil
import sys
import textwrap
from contextlib import closing
from pathlib import Path
from typing import Any

from relive.agents.common.imitation import Clone
from relive.cli.next_commands import fine_tune_command, run_arguments
from relive.cli.progress import how_to_extend, progress_display
from relive.cli.quoting import quoted
from relive.config.layers import Layer, layers_from
from relive.config.loading import agent_name, resolve
from relive.core.errors import InputError
from relive.core.jit import compiling
from relive.envs.godot.connection import GameError
from relive.envs.godot.settings import is_godot
from relive.runs.checkpoints import has_spent_budget
from relive.runs.clock import PARTS
from relive.runs.continuing import as_stored, config_for_weights, resumed_config, run_to_resume
from relive.runs.folder import RunFolder
from relive.train import Config, Report, Trainer

_COMPILING = "Compiling kernels for this machine. That takes some seconds, once, and is not counted as training."


def config_from(
    preset: str | Path | None, file: Path | None, overrides: dict[str, Any], resuming: RunFolder | None = None
) -> Config:
    """With both a preset and a file, the file changes the preset. `resuming` is a run whose settings come first."""
    layers = layers_for(preset, file, overrides)
    if resuming is not None and (resumed := resumed_config(layers, resuming)) is not None:
        return resumed
    if preset is None and file is None and resuming is not None and not overrides.get("env.id"):
        raise InputError(f"There is no run to resume in {resuming.path}.")
    if preset is None and file is None and not overrides:
        raise InputError("Name a preset, a --config file or an --env. `relive list` shows the presets.")
    return resolve(layers)


def names_agent(preset: str | None, file: Path | None, overrides: dict[str, Any]) -> bool:
    return agent_name(layers_for(preset, file, overrides)) is not None


def layers_for(preset: str | Path | None, file: Path | None, overrides: dict[str, Any]) -> list[Layer]:
    sources = [source for source in (preset, file) if source is not None]
    return [as_stored(layer) for layer in layers_from(sources, overrides)]


def with_choosing(preset: str | None, file: Path | None, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the overrides of a new run. Given only an env, it chooses its settings, also for a named agent."""
    has_only_env = preset is None and file is None and "env.id" in overrides
    return {"train.choose_settings": True} | overrides if has_only_env else overrides


def announce_compiling() -> None:
    compiling.on_first = lambda: print(_COMPILING, file=sys.stderr)


def print_choices(choices: list[str]) -> None:
    if choices:
        print("Chosen for this env and budget:", *map(_as_list_item, choices), sep="\n")


def run_training(
    preset: str | None,
    file: Path | None,
    overrides: dict[str, Any],
    run_dir: Path | None,
    resume: bool,
    init_from: Path | None,
) -> bool:
    """Return whether the run is finished."""
    run = run_to_resume(layers_for(preset, file, overrides), run_dir) if resume else None
    is_new = not (run and run.numbered_checkpoints())
    config = config_from(preset, file, with_choosing(preset, file, overrides) if is_new else overrides, run)
    if run is not None:
        run_dir = run.path
    if init_from is not None and is_new:
        config = config_for_weights(config, init_from)
    if run is not None and is_godot(config.env.id) and has_spent_budget(run, config):
        # Said now, since a trainer would first wait for the game.
        print("This run is finished already. Extend it with a larger --minutes or train.total_timesteps.")
        return True
    announce_compiling()
    trainer = Trainer(config, run_dir, resume=resume, init_from=init_from)
    folder, report = quoted(trainer.run_dir), None
    resuming = f"relive {'serve' if config.server else 'train'} --resume --run-dir {folder}"
    print(trainer.pipeline())
    print(_hardware(trainer))
    print_choices(trainer.choices)
    if trainer.choices:
        print(f"To change them, edit {RunFolder(trainer.run_dir).config_file} and pass it as --config.")
    print(
        f"Run folder: {trainer.run_dir}" + (f", resumed at step {trainer.env_steps:,}" if trainer.env_steps else ""),
        flush=True,
    )
    trainer.show_stage = lambda line: print(line, flush=True)
    trainer.show_tracker = lambda line: print(line, flush=True)
    try:
        with closing(trainer), progress_display(trainer) as show:
            for report in trainer.steps():
                show(report)
    except KeyboardInterrupt:
        sys.exit(f"Interrupted. Continue from the last checkpoint with: {resuming}")
    except GameError as error:
        if not trainer.env_steps:
            raise
        saved = f"The run is saved at step {trainer.env_steps:,}."
        raise GameError(f"{error}\n{saved} Continue with: {resuming}") from None
    if not trainer.is_finished:
        print(f"Stopped at step {trainer.env_steps:,}. Continue with: {resuming}")
    elif report is None:
        print(f"This run is finished already. {how_to_extend(trainer)}")
    else:
        print(_time_spent(report))
    played = run_arguments(trainer.config, trainer.run_dir)
    if trainer.config.league and not trainer.config.league.is_one_team:
        print(f"Rate its snapshots with: relive tournament {played}")
    elif config.server and not config.env.id:
        print(f"Let it play with: relive serve --policy {folder}")
    else:
        print(f"Evaluate it with: relive eval {played}")
    if config.offline and isinstance(trainer.agent.policy, Clone):
        print(f"Fine-tune it with: {fine_tune_command(config, trainer.run_dir)}")
        if not config.env.id:
            print(f"That env's actions must be {trainer.agent.action_space}. Otherwise clone again, with its --env.")
    if is_godot(config.env.id):
        print(f"Export it for the plugin with: relive export {folder} policy.onnx --format godot")
    return trainer.is_finished


def _as_list_item(line: str) -> str:
    """A terminal would break a long line in the middle of a word."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    return textwrap.fill(line, max(width, 20), initial_indent="  ", subsequent_indent="    ")


def _hardware(trainer: Trainer) -> str:
    threads = f"{trainer.threads} thread{'s' * (trainer.threads > 1)}"
    return ", ".join(filter(None, [trainer.source_info.summary, trainer.agent.describe_backend(), threads]))


def _time_spent(report: Report) -> str:
    metrics = report.metrics
    total = metrics["time/total"]
    compiled = f", after {compiling.seconds:.0f} s of compiling" if compiling.seconds >= 1 else ""
    shares = ", ".join(f"{part} {metrics[f'time/{part}'] / total:.0%}" for part in PARTS if metrics[f"time/{part}"])
    return f"{report.env_steps:,} steps in {total:.1f} s on {metrics['time/cpu_cores']:.1f} cores: {shares}" + compiled
