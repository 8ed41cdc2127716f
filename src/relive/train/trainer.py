"""The one training loop."""

import atexit
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any, Self

import numpy as np

from relive.agents import BaseAgent, get_policy_class
from relive.checks.godot import GODOT_ADVICE
from relive.checks.statistics import Scaling
from relive.checks.watch import EnvWatch
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.files import PathLike, remove
from relive.core.jit import running_time
from relive.core.nested import Array
from relive.core.seeding import derive_seed
from relive.core.steps import NO_STREAMS, Source, Steps
from relive.envs import VectorSource
from relive.envs.godot.opening import sharing_games
from relive.envs.making.global_generators import global_generators_restored
from relive.runs.checkpoints import Progress, restore_checkpoint, save_checkpoint, save_progress
from relive.runs.clock import Clock
from relive.runs.continuing import config_for_run, earlier_policy
from relive.runs.folder import RunFolder
from relive.runs.mailbox import SHARE_POLICY, Mailbox
from relive.runs.metrics import MetricsLog, Report
from relive.runs.policies import start_from, stored_observation_space, write_policy
from relive.train.assembly import build_agents, choose_threads, limited_threads
from relive.train.auto.settings import settle, settle_for_data
from relive.train.budget import Budget, next_multiple
from relive.train.composition import open_source
from relive.train.control import Controls
from relive.train.diagnosis.random_play import RandomPlay
from relive.train.diagnosis.watch import LearningWatch
from relive.train.episodes import mean_info
from relive.train.evaluation.by_training import TrainingScore
from relive.train.evaluation.during_training import Evaluator
from relive.train.evaluation.endless import LONG_EPISODE, EndlessWarning, declared_time_limit
from relive.train.evaluation.episodes import EvaluationProgress
from relive.train.evaluation.schedule import schedule_for
from relive.train.interrupts import Interrupts
from relive.train.learner import Learner
from relive.train.replay_health import replay_health
from relive.train.rounds import Rounds
from relive.train.sources.adapting import as_block_source
from relive.train.sources.compiled import CompiledSource
from relive.train.sources.demonstrations import add_demonstrations
from relive.train.sources.envs import Envs
from relive.train.sources.offline import OfflineSource
from relive.train.sources.protocol import ActingSource, BlockSource, Resumed, SourceInfo

_SECONDS_OF_ROUNDS = 0.02
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_BETWEEN_LIVE_REPORTS = 5.0
_SECONDS_BETWEEN_TIMED_REPORTS = 2.0


class _EvaluationInterrupted(Exception):
    pass


class Trainer:
    """Feeds an agent from a source, and keeps a run folder.

    `env` is a factory that stands in for `env.id`. `source` gives the steps instead of any env, and is closed with
    the trainer. `resume` continues the run in `run_dir`, and `init_from` starts a new one from another run's best
    weights and normaliser.
    """

    def __init__(
        self,
        config: Config | PathLike | dict[str, Any],
        run_dir: PathLike | None = None,
        *,
        env: Callable[..., Any] | str | None = None,
        source: Source | BlockSource | None = None,
        resume: bool = False,
        init_from: PathLike | None = None,
    ) -> None:
        self._started_at = running_time()
        self._saved_at = self._reported_at = self._evaluated_at = 0
        self._interrupts = Interrupts()
        self._latest_metrics: dict[str, float] = {}
        self._is_solved = False
        self._reported_end = False
        self._has_unsaved_time = False
        self._can_save = True
        self._is_open = True
        self.show_progress: Callable[[str], object] = lambda line: None
        """Is given a line of text every few seconds of a long evaluation."""
        self._resources = ExitStack()
        config = config_for_run(config, run_dir, resume, init_from)
        if run_dir is not None:  # Before the probe, which may have to wait for a game.
            RunFolder(run_dir).check_free(resume=resume)
        with sharing_games() as self._games:
            self._waited_before = self._games.waited_seconds
            settled = settle(config, env, init_from, has_env=source is None)
            self.config = settled.config
            self.choices = settled.choices
            """What was chosen for the env, each with its reason in a line."""
            self.random_return = settled.random_return
            """The mean return of random play. Unless it is set before training starts, the run measures it."""
            try:
                self._open(run_dir, Envs(self.config, env), source, resume, init_from)
            except BaseException:
                self._resources.close()
                raise

    @property
    def agent(self) -> BaseAgent:
        """The agent that is learning. `agents` has one for each side."""
        return self._learner.agent

    @property
    def env_steps(self) -> int:
        return self._learner.env_steps

    @env_steps.setter
    def env_steps(self, count: int) -> None:
        self._learner.env_steps = count

    def steps(self) -> Iterator[Report]:
        """Train, yielding a report every `train.log_interval` steps. Leaving the loop saves and closes.

        Ctrl-C, SIGTERM or SIGHUP saves too, and then raises `KeyboardInterrupt`.
        """
        if not self._is_open:
            raise RuntimeError("This trainer is closed. Go on with a new one: Trainer(config, run_dir, resume=True).")
        interrupts = self._interrupts
        with interrupts.deferring():
            try:
                self._resources.enter_context(interrupts.listening())
                # A loop that is never left must still save while its files are open.
                atexit.register(self.close)
                self._resources.callback(atexit.unregister, self.close)
                has_own_threads = self.agent.is_fused or self.source_info.uses_threads
                self._resources.enter_context(limited_threads(1 if has_own_threads else self.threads))
                for report in self._reports():
                    # The caller's code may take any time, so a signal interrupts it at once.
                    with interrupts.deferring(False):
                        yield report
            except Exception:
                if not self.env_steps:  # Refused at the first step: the corrected run may want this folder.
                    self._resources.close()
                    self._run.discard()
                raise
            finally:
                self.close()
        if interrupts.requested:
            raise KeyboardInterrupt

    def train(self) -> Report | None:
        """Run to the end. Return the last report, or None if the run was finished already."""
        report = None
        for report in self.steps():  # noqa: B007
            pass
        return report

    def close(self) -> None:
        """Save, unless a fault has left the agent half updated, and release the envs and the run folder."""
        with self._interrupts.deferring():
            if self._is_open:
                self._is_open = False
                with self._interrupts.listening(), self._resources:
                    if self._can_save:
                        self._save_everything()

    def control(self, name: str, value: Any = None) -> Any:
        """Do as `relive control` does, such as `control("n-step", "off")`. Call it between two reports."""
        if name == "status":
            return self.status()
        if name == SHARE_POLICY:
            return write_policy(self._run.shared_policy_file, self.agents, self.config, self.env_steps)
        with self._interrupts.deferring():
            result = self._controls.apply(name, value, self.env_steps)
            if self._acting_source is not None:
                self._acting_source.sync(self._learner, wait=True)
            if self._controls.wants_save:
                self._controls.wants_save = False
                self._save_everything() if self._controls.wants_quit else self._save()
        return result

    def status(self) -> dict[str, Any]:
        """Return the pipeline, the controls and the latest report's metrics."""
        latest = self._latest_metrics | {"env_steps": self.env_steps}
        status = {"pipeline": self.pipeline(), "controls": self._controls.settings(), "metrics": latest}
        return status | self.source_info.live_status() if self.source_info.live_status else status

    @property
    def source_info(self) -> SourceInfo:
        """What the source says of itself."""
        return self._blocks.info

    @property
    def is_finished(self) -> bool:
        return self._is_solved or self.agent.has_converged or self.env_steps >= self._learner.last_step

    def pipeline(self) -> str:
        return " → ".join([self._source_name, *self.agent.describe()])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(
        self, run_dir: PathLike | None, envs: Envs, source: Any, resume: bool, init_from: PathLike | None
    ) -> None:
        enter = self._resources.enter_context
        run = RunFolder(run_dir) if run_dir is not None else RunFolder.latest(self.config.name) if resume else None
        if run is not None:
            run.check_free(resume=resume)
        enter(closing(envs))
        stored_run = run.path if resume and run is not None else init_from
        if stored_run is not None and self.config.league is None:
            envs.policy_space = stored_observation_space(stored_run)
        self._open_source(envs, source)
        if isinstance(self.source, OfflineSource):
            settled = settle_for_data(self.config, self.source, init_from)
            self.config, self.choices = settled.config, settled.choices
        config = self.config
        self.agents = build_agents(config, self.source_info, envs, earlier_policy(run if resume else None, init_from))
        pacer = self._blocks.prepare(self.agents)
        pacer.frequency = config.train.update_frequency
        agent, *_ = self.agents.values()
        self._endless = EndlessWarning(agent)
        self._evaluator = enter(closing(Evaluator(config, envs, self.source_info, self._endless)))
        self._evaluator.check(agent)
        if init_from is not None:
            start_from(init_from, self.agents)
        add_demonstrations(config.demonstrations, self.agents.values())
        # Only now, so that a refused config leaves no folder behind.
        self._run = run or RunFolder.unused(config.name)
        self.run_dir = self._run.path
        self._resources.callback(self._run.release)
        self._run.acquire(resume=resume)
        self._controls = Controls(self._run, self.agents, config)
        self._learner = Learner(self.agents, pacer, self._controls, self._run)
        progress = restore_checkpoint(self._run, config, self.agents) if resume else None
        self._started_at += self._games.waited_seconds - self._waited_before
        self._start(progress, envs)
        self._start_diagnosis(progress, is_untrained=progress is None and init_from is None)

    def _open_source(self, envs: Envs, own: Any) -> None:
        config = self.config
        if own is not None and (config.source_name != "env" or config.ray):
            raise InputError("source: a run has one source, so leave out `offline`, `league`, `server` and `ray`.")
        if get_policy_class(config.agent.name).needs_data and not config.offline:
            raise InputError(
                f"{'source=' if own is not None else config.source_key}: {config.agent.name} learns only from recorded "
                "play. Record some with `relive record`, and name it with --data or offline.path."
            )
        envs.seed_process()
        self.source: Any = open_source(config, envs) if own is None else own
        self._source_name = config.source_name if own is None else type(own).__name__
        self._blocks = self._resources.enter_context(closing(as_block_source(self.source)))
        self._acting_source = self._blocks if isinstance(self._blocks, ActingSource) else None
        self.config = envs.truthful_config(self.source)

    def _start(self, progress: Progress | None, envs: Envs) -> None:
        config = self.config
        resumed = None if progress is None else self._continue_from(progress)
        self.budget = Budget(config, self._learner, self._started_at, progress)
        """The run's `seconds`, those `spent`, and the `share` that is gone of its steps or seconds."""
        self._schedule = schedule_for(config, self._evaluator, self.budget, self._learner, progress)
        self.mailbox = Mailbox(self._run)
        self._resources.callback(remove, self._run.shared_policy_file)
        self._controls.restore(self.env_steps)
        self._evaluator.keep_best_in(self._run)
        self._training_score = TrainingScore(self._evaluator.best, self._learner) if envs.has_no_spare else None
        if self._evaluator.best.is_outdated:
            self._is_solved = False
        self._run.describe(config)
        self._log = MetricsLog(self._run, self.env_steps, tensorboard=config.train.tensorboard)
        self._resources.callback(self._log.close)
        self.threads = choose_threads(config, self.agent)
        for agent in self.agents.values():
            agent.threads = self.threads
            agent.interrupt_check = self._must_stop if self.budget.is_timed else self._interrupts.is_overdue
        self._blocks.start(self._learner, resumed)
        self._rounds = Rounds(self._blocks, self._learner) if isinstance(self._blocks, CompiledSource) else None
        self._watch: EnvWatch | None = None
        if isinstance(self.source, VectorSource) and not self.env_steps:
            scaling, advice = Scaling.of(config.agent), GODOT_ADVICE if envs.are_godot else None
            self._watch = EnvWatch(self.source.observation_space, self.source.num_envs, scaling, advice)
        self._clock = Clock(None if progress is None else progress.seconds)
        self._look_due = 0.0
        self._save_due = running_time() + config.train.checkpoint_seconds

    def _start_diagnosis(self, progress: Progress | None, *, is_untrained: bool) -> None:
        self._random_play = RandomPlay(self.config, self.agent, self._evaluator.envs, is_untrained=is_untrained)
        self._diagnosis = LearningWatch(self.config, self._learner, self.budget, self.source, is_untrained=is_untrained)
        if progress is not None and progress.diagnosis:
            self._diagnosis.load_state_dict(progress.diagnosis)
        if progress is not None and self.random_return is None:
            self.random_return = progress.random_return

    def _must_stop(self) -> bool:
        return self.budget.is_up() or self._interrupts.is_overdue()

    def _continue_from(self, progress: Progress) -> Resumed:
        settings = self.config.train
        self._learner.env_steps = self._saved_at = self._reported_at = progress.env_steps
        self._learner.pacer.unspent_steps = progress.unspent_steps % settings.update_frequency
        self._learner.episodes.load_state_dict(progress.episodes)
        self._evaluated_at = progress.evaluated_at
        self._reported_end = progress.budget.get("reported_end", progress.evaluated_at == progress.env_steps)
        if progress.solved_at is not None and progress.scored_by in (None, self._score_settings()):
            self._is_solved = progress.solved_at == settings.stop_return
        for agent in self.agents.values():
            agent.end_episode(np.arange(progress.streams))
        return Resumed(progress.source, derive_seed(settings.seed, 1_000 + progress.env_steps))

    def _score_settings(self) -> list[Any]:
        """Return the settings that may change on resume, and decide what an evaluation's score means."""
        plain = self.config.plain()
        opponent = self.config.league and self.config.league.eval_opponent
        return [opponent, *(plain["train"][key] for key in ("eval_kwargs", "eval_actions", "eval_max_steps"))]

    def _reports(self) -> Iterator[Report]:
        interrupts = self._interrupts
        # A signal in the last evaluation left the last report to the resumed run.
        owes_report = self._log.last_step < self._learner.last_step <= self.env_steps
        if self.budget.has_run_out or self.agent.has_converged:
            owes_report = not self._reported_end
        if owes_report and (report := self._evaluate_and_report()):
            yield report
        if not self.is_finished:
            self._reported_end = False
            self._schedule.start()
        while not (self.is_finished or self._controls.wants_quit or interrupts.requested):
            if report := self._run_to_next_report():
                yield report
        if interrupts.requested:
            return
        if self._evaluator.gap_warning:
            warnings.warn(self._evaluator.gap_warning, stacklevel=3)
        if recent := self._learner.episodes.recent:
            for key in sorted(set(self.config.train.log_info) - set(mean_info(recent))):
                warnings.warn(f"train.log_info: no recent episode had {key!r} in its info.", stacklevel=3)

    def _run_to_next_report(self) -> Report | None:
        settings = self.config.train
        is_live = self.source_info.live_status is not None
        budget = self.budget
        eval_due, report_due = self._schedule.next_stop(self._evaluated_at)
        save_due = next_multiple(self._saved_at, settings.checkpoint_interval)
        stop = min(next_multiple(self.env_steps, settings.log_interval), eval_due, self._learner.last_step)
        if budget.is_timed:
            report_due = min(report_due, running_time() + _SECONDS_BETWEEN_TIMED_REPORTS)
        else:
            stop = min(stop, save_due)
            report_due = running_time() + _SECONDS_BETWEEN_LIVE_REPORTS if is_live else math.inf
        stop = max(int(stop), self.env_steps + 1)
        budget.go_on()
        while not (budget.is_up() or self._learner.env_steps >= stop or self._interrupts.requested):
            if self.agent.has_converged:
                break
            if (now := self._advance(stop)) >= self._look_due:
                self._look_due = now + _SECONDS_BETWEEN_LOOKS
                self._answer_commands()
                self._check_episodes_end()
                if is_live and now >= self._save_due:
                    self._save()
                if self._controls.wants_quit or now >= report_due:
                    break
        self._has_unsaved_time = budget.is_timed
        if budget.has_run_out or self.agent.has_converged:
            self._end_here()
        elif self.env_steps == self._reported_at:
            return None
        self._check_episodes_end()
        report = self._evaluate_and_report()
        if (self.env_steps >= save_due and budget.allows_save) or running_time() >= self._save_due:
            self._save()
        return report

    def _end_here(self) -> None:
        """Make this step the last, and let the source know: a league takes its last snapshot."""
        learner = self._learner
        learner.last_step = learner.env_steps
        learner.pacer.is_mid_round = False
        if self._acting_source is not None:
            self._acting_source.sync(learner, wait=False)
        if not learner.env_steps:
            warnings.warn("The time ran out before the first step. Give the run more with --minutes.", stacklevel=2)

    def _check_episodes_end(self) -> None:
        if self._learner.episodes.count or self._source_name != "env":
            return
        spec = self.source.envs.spec if isinstance(self.source, VectorSource) else None
        expected = max(LONG_EPISODE, declared_time_limit(self.config, spec, in_evaluation=False))
        streams = self.source.num_envs if isinstance(self.source, VectorSource) else self.config.env_count
        steps_per_env = self.env_steps // streams
        if steps_per_env > expected or (self.is_finished and self._endless.blocks_learning):
            self._endless.in_training(steps_per_env)

    def _answer_commands(self) -> None:
        for name, value, answer in self.mailbox.take():
            try:
                answer({"result": self.control(name, value)})
            except InputError as error:
                answer({"error": str(error)})

    def _advance(self, stop: int) -> float:
        """Take one block of the source, up to the step `stop`, and the updates that it pays for. Return the time."""
        learner = self._learner
        pacer = learner.pacer
        learner.acting_seconds = 0.0
        if self._rounds is not None and self._take_rounds(self._rounds, stop):
            return running_time()
        wanted = min(pacer.frequency - pacer.unspent_steps % pacer.frequency, stop - learner.env_steps)
        start = running_time()
        block = self._blocks.collect(learner, int(min(wanted, self.budget.block_steps)))
        collected = running_time()
        if self.budget.is_timed:
            self.budget.note_block(len(block.steps.env_ids), collected - start)
        self._can_save = False
        self._see(block.steps, block.cuts)
        learner.store(block)
        learner.learn()
        if self._acting_source is not None:
            self._acting_source.sync(learner, wait=False)
        self._can_save = True
        now = running_time()
        seconds = self._clock.seconds
        seconds["act"] += learner.acting_seconds
        seconds["env"] += collected - start - learner.acting_seconds
        seconds["learn"] += now - collected
        return now

    def _take_rounds(self, rounds: Rounds, stop: int) -> bool:
        """Do as several calls of `_advance` would, if `rounds` can."""
        learner, start = self._learner, running_time()
        self._can_save = False
        steps = rounds.run(stop - learner.env_steps, start + _SECONDS_OF_ROUNDS)
        self._can_save = True
        if steps is None:
            return False
        self._see(steps, NO_STREAMS)
        self._clock.seconds["act"] += learner.acting_seconds
        self._clock.seconds["learn"] += running_time() - start - learner.acting_seconds
        return True

    def _see(self, steps: Steps, cuts: Array) -> None:
        if self._watch is not None and self._watch.is_on:
            self._watch.see(steps, cuts)
        self._random_play.see(steps, cuts)
        self._diagnosis.see(steps)

    def _evaluate_and_report(self) -> Report | None:
        """Evaluate if that is due. Return None if a signal cut the run's last evaluation short."""
        deadline = self._schedule.deadline(self.env_steps, is_last=self.is_finished)
        evaluation = {} if deadline is None else self._evaluate(deadline)
        if deadline is not None and not evaluation and self.is_finished:
            return None
        if self._training_score is not None:
            self._training_score.offer_if_due(self.budget.share)
            goal = self.config.train.stop_return
            self._is_solved = goal is not None and self._training_score.score >= goal
        self._reported_end = self.is_finished
        self._has_unsaved_time = self.budget.is_timed
        return self._report(evaluation)

    def _evaluate(self, deadline: float) -> dict[str, float]:
        """Return the evaluation's metrics, or none if a signal cut it short."""
        progress = EvaluationProgress(self.config.train.eval_episodes, self.show_progress)

        def on_step(done: int) -> None:
            if self._interrupts.requested:
                raise _EvaluationInterrupted
            progress(done)

        start, metrics, goal = running_time(), {}, self.config.train.stop_return
        with suppress(_EvaluationInterrupted), global_generators_restored():
            metrics = self._evaluator.evaluate(self._learner, on_step, deadline)
            self._evaluated_at = self.env_steps
            was_cut = "eval/out_of_time" in metrics
            self._is_solved = goal is not None and metrics["eval/mean_return"] >= goal and not was_cut
            self._schedule.note(running_time() - start, was_cut=was_cut)
        self._clock.seconds["eval"] += running_time() - start
        return metrics

    def _report(self, evaluation: dict[str, float]) -> Report:
        if self.random_return is None and self._random_play.is_on and not self._interrupts.requested:
            self.random_return = self._random_play.measure()
        metrics: dict[str, float] = {
            "env_steps": self.env_steps,
            "episodes": self._learner.episodes.count,
            "updates": self.agent.updates,
        }
        metrics |= self._learner.episodes.means()
        if self.random_return is not None:
            metrics["random_return"] = float(self.random_return)
        metrics |= {key: float(value) for key, value in self._learner.metrics.items() if key not in metrics}
        metrics |= evaluation | replay_health(self.agent)
        replay_seconds = sum(agent.replay_seconds for agent in self.agents.values())
        metrics |= self._blocks.measure() | self._clock.report(self.env_steps - self._reported_at, replay_seconds)
        self._learner.metrics.clear()
        self._reported_at = self.env_steps
        self._latest_metrics = metrics
        self._log.write(metrics)
        self._diagnosis.check(metrics, self.random_return)
        return Report(self.env_steps, metrics.get("mean_return", math.nan), metrics)

    def _save_everything(self) -> None:
        """Save for the last time, with the steps that are still on their way."""
        for block in self._acting_source.drain() if self._acting_source else ():
            self._learner.store(block)
        if self._training_score is not None and self.env_steps:
            self._training_score.offer()
        self._save()

    def _save(self) -> None:
        start = running_time()
        if self._has_unsaved_time and self.env_steps in self._run.numbered_checkpoints():
            save_progress(self._run, self._progress())
        elif self.env_steps > self._saved_at or (self._has_unsaved_time and self.is_finished):
            self._log.sync()
            self._can_save = False  # If the disk is full, closing need not try again.
            save_checkpoint(self._run, self.config, self.agents, self._progress())
            self._saved_at, self._can_save = self.env_steps, True
            self.budget.note_save(running_time() - start)
        self._has_unsaved_time = False
        self._clock.seconds["save"] += running_time() - start
        self._save_due = running_time() + self.config.train.checkpoint_seconds

    def _progress(self) -> Progress:
        ending = {"reported_end": self._reported_end, "follows_steps": self._schedule.follows_steps}
        return Progress(
            env_steps=self.env_steps,
            unspent_steps=self._learner.pacer.unspent_steps,
            evaluated_at=self._evaluated_at,
            solved_at=self.config.train.stop_return if self._is_solved else None,
            scored_by=self._score_settings(),
            streams=self._learner.episodes.streams,
            source=self._blocks.state_dict(),
            episodes=self._learner.episodes.state_dict(),
            seconds=self._clock.seconds,
            budget=self.budget.state_dict() | ending,
            random_return=None if self.random_return is None else float(self.random_return),
            diagnosis=self._diagnosis.state_dict(),
        )
