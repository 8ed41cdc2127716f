"""What `relive record` does: open the env, find its player, and save whatever was played."""

import math
import re
import secrets
import sys
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from relive.cli.next_commands import clone_command
from relive.cli.training import config_from
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.seeding import derive_seed
from relive.envs import VectorSource
from relive.runs.playing import config_to_play
from relive.runs.policies import build_policy, read_policy, require_spaces
from relive.train.assembly import limited_threads
from relive.train.interrupts import Interrupts
from relive.train.recording.destinations import MinariDataSet, SnapshotFile, Spaces
from relive.train.recording.players import Player, PolicyPlayer, RandomPlayer, ScriptPlayer
from relive.train.recording.recorder import record
from relive.train.recording.tape import Tape
from relive.train.sources.data_sets import SNAPSHOT_SUFFIX
from relive.train.sources.envs import Envs

_USUAL_EPISODES = 10
_SEED_PURPOSE = 110
_SECONDS_BETWEEN_LINES = 2.0


@dataclass(frozen=True)
class Options:
    """The flags of the same names."""

    output: Path | None
    append: bool
    minari: str | None
    script: str | None
    policy: Path | None
    checkpoint: str
    sample: bool
    trust: bool
    episodes: int | None
    steps: int | None
    seed: int | None
    keys: str | None
    fps: float | None

    @property
    def is_keyboard(self) -> bool:
        return self.script is None and self.policy is None

    def check(self) -> None:
        if self.script is not None and self.policy is not None:
            raise InputError("--script and --policy each name who plays. Give one of them.")
        if self.minari is not None and (self.output or self.append):
            raise InputError("--minari saves a new data set, so it goes with neither --output nor --append.")
        if self.append and self.output is None:
            raise InputError("--append needs the file to add to, as --output.")
        if not self.is_keyboard and (self.keys is not None or self.fps is not None):
            raise InputError("--keys and --fps are for the keyboard, so they go with neither --script nor --policy.")
        if self.policy is None and (self.sample or self.checkpoint != "best"):
            raise InputError("--sample and --checkpoint need a --policy.")
        if self.fps is not None and not 0 < self.fps < math.inf:
            raise InputError(f"--fps: expected a number above 0, got {self.fps:g}.")


def run_recording(preset: str | None, file: Path | None, overrides: dict[str, Any], options: Options) -> None:
    options.check()
    tape, interrupts = Tape(), Interrupts()
    with ExitStack() as stack:
        stack.enter_context(interrupts.listening())
        stack.enter_context(limited_threads(1))
        stored = None if options.policy is None else read_policy(options.policy, options.checkpoint)
        if stored is not None and preset is None and file is None and "env.id" not in overrides:
            config = stack.enter_context(config_to_play(stored, overrides, trust=options.trust))
        else:
            config = config_from(preset, file, overrides)
        if config.env.id is None or config.league:
            raise InputError("`relive record` plays an env for one player. Name one with --env.")
        # Otherwise a second sitting would repeat the episodes of the first.
        config.train.seed = secrets.randbelow(2**31) if options.seed is None else options.seed
        seed = derive_seed(config.train.seed, _SEED_PURPOSE)
        envs = stack.enter_context(closing(Envs(config)))
        envs.seed_process()
        player: Player
        if options.is_keyboard:
            from relive.train.recording.window import open_for_keyboard  # Only this needs pygame.

            source, player, hint = stack.enter_context(
                open_for_keyboard(envs, options.keys, options.fps, tape, interrupts)
            )
        else:
            source = stack.enter_context(closing(envs.for_evaluation(1, first_rank=0)))
            player, hint = _player(source, stored, options, seed), "Recording. Ctrl-C stops, and keeps what was played."
        spaces = source.observation_space, source.action_space
        destination = _destination(config, spaces, options)
        source.restart(seed)
        print(hint, flush=True)
        is_open_ended = options.is_keyboard or options.steps is not None
        with interrupts.deferring():
            try:
                with suppress(KeyboardInterrupt):
                    record(
                        *(source, player, tape, interrupts),
                        episodes=options.episodes or (math.inf if is_open_ended else _USUAL_EPISODES),
                        steps=options.steps or math.inf,
                        longest_episode=config.train.eval_max_steps,
                        on_episode=_Progress(tape, 0.0 if options.is_keyboard else _SECONDS_BETWEEN_LINES),
                    )
            finally:
                interrupts.requested = False  # A further Ctrl-C waits for the file too.
                saved = _save(
                    tape, destination, config, spaces, keep_running=len(tape.episodes) < (options.episodes or math.inf)
                )
    if saved is not None:
        print(f"Clone it with: {clone_command(config, saved)}")


def _player(source: VectorSource, stored: dict[str, Any] | None, options: Options, seed: int) -> Player:
    if stored is not None:
        policy = build_policy(stored, trust=options.trust)
        source.keep_to(policy.observation_space)
        require_spaces(stored, source.observation_space, source.action_space)
        return PolicyPlayer(policy, seed, sample=options.sample)
    if options.script == "random":
        return RandomPlayer(source.action_space, seed)
    return ScriptPlayer(str(options.script), source.observation_space, source.action_space)


def _destination(config: Config, spaces: Spaces, options: Options) -> SnapshotFile | MinariDataSet:
    if options.minari is not None:
        return MinariDataSet(options.minari, spaces)
    return SnapshotFile(options.output or _new_file(config, Path("demos")), spaces, append=options.append)


def _new_file(config: Config, folder: Path) -> Path:
    name = re.sub(r"[^\w-]+", "-", re.split(r"[:/\\]", str(config.env.id))[-1])
    return folder / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}{SNAPSHOT_SUFFIX}"


def _save(
    tape: Tape, destination: SnapshotFile | MinariDataSet, config: Config, spaces: Spaces, *, keep_running: bool
) -> str | None:
    """Return the name under which the episodes were saved, or None if there are none."""
    returns = [float(episode.rewards.sum()) for episode in tape.episodes]
    if keep_running:
        tape.end_all()
    if not tape.episodes:
        print("Nothing was played, so nothing is saved.")
        return None
    try:
        saved = destination.save(tape.episodes)
    except (OSError, ValueError, TypeError) as error:
        print(f"Warning: saving failed, so the recording goes to another place: {error}", file=sys.stderr)
        saved = SnapshotFile(_new_file(config, Path.cwd()), spaces).save(tape.episodes)
    steps, count = sum(len(episode.rewards) for episode in tape.episodes), len(tape.episodes)
    score = f" The {len(returns):,} that ended have a mean return of {fmean(returns):.4g}." if returns else ""
    print(f"Saved {steps:,} steps in {count:,} episode{'s' * (count > 1)} to {saved}.{score}")
    return saved


class _Progress:
    """Prints a line about the latest episode, at most so often."""

    def __init__(self, tape: Tape, seconds: float) -> None:
        self._tape = tape
        self._seconds = seconds
        self._line_due = time.monotonic() + seconds

    def __call__(self) -> None:
        if self._tape.episodes and (now := time.monotonic()) >= self._line_due:
            self._line_due = now + self._seconds
            total = self._tape.episodes[-1].rewards.sum()
            print(
                f"episode {len(self._tape.episodes):,}: return {total:.4g}, {self._tape.steps:,} steps so far",
                flush=True,
            )
