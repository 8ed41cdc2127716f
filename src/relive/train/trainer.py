"""The one training loop."""

import atexit
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, Self

from relive.agents import BaseAgent
from relive.config.schema import Config
from relive.config.stages import Stage
from relive.core.errors import InputError
from relive.core.files import PathLike, remove
from relive.core.jit import running_time
from relive.core.steps import Source
from relive.envs.godot.opening import sharing_games
from relive.runs.checkpoints import Progress, restore_checkpoint
from relive.runs.clock import Clock
from relive.runs.continuing import config_for_run, earlier_policy
from relive.runs.folder import RunFolder
from relive.runs.mailbox import SHARE_POLICY, Mailbox
from relive.runs.metrics import Report
from relive.runs.policies import start_from, stored_observation_space, write_policy
from relive.runs.trackers.job import Ending
from relive.runs.trackers.processes import Trackers
from relive.train.assembly import build_agents, choose_threads, limited_threads
from relive.train.auto.settings import settle, settle_for_data
from relive.train.budget import Budget, next_multiple
from relive.train.control import Controls
from relive.train.curriculum.changing import StageChanger, reopen
from relive.train.curriculum.progression import Progression, listed_stage
from relive.train.curriculum.trial import try_stages, why_no_stages
from relive.train.episodes import mean_info
from relive.train.evaluation.during_training import Evaluator
from relive.train.evaluation.endless import EndlessWarning
from relive.train.feed import Feed
from relive.train.interrupts import Interrupts
from relive.train.learner import Learner
from relive.train.reporting import Reporter
from relive.train.saving import Saver, continue_from
from relive.train.scoring import Scorer
from relive.train.sources.demonstrations import add_demonstrations
from relive.train.sources.envs import Envs
from relive.train.sources.offline import OfflineSource
from relive.train.sources.protocol import BlockSource, SourceInfo

_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_BETWEEN_LIVE_REPORTS = 5.0
_SECONDS_BETWEEN_TIMED_REPORTS = 2.0
_CLOSED = "This trainer is closed. Go on with a new one: Trainer(config, run_dir, resume=True)."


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
        self._interrupts = Interrupts()
        self._look_due = 0.0
        self._is_open = True
        self.show_progress: Callable[[str], object] = lambda line: None
        """Is given a line of text every few seconds of a long evaluation."""
        self.show_stage: Callable[[str], object] = lambda line: None
        """Is given a line of text whenever training starts in a stage of a curriculum."""
        self.show_tracker: Callable[[str], object] = lambda line: None
        """Is given a line of text when a tracker has news, such as the address of its run."""
        self.has_lost_tracker = False
        """Whether training has ended and a tracker lacks some of the run."""
        self._has_failed = False
        self._resources = ExitStack()
        config = config_for_run(config, run_dir, resume, init_from)
        if run_dir is not None:  # Before the probe, which may have to wait for a game.
            RunFolder(run_dir).check_free(resume=resume)
        self._why_no_stages = why_no_stages(config, Envs(config, env), has_own_source=source is not None)
        if config.curriculum and self._why_no_stages:
            raise InputError(f"curriculum: {self._why_no_stages}.")
        with sharing_games() as self._games:
            self._waited_before = self._games.waited_seconds
            settled = settle(config, env, init_from, has_env=source is None)
            self.config = settled.config
            self.choices = settled.choices
            """What was chosen for the env, each with its reason in a line."""
            try:
                self._open(run_dir, Envs(self.config, env), source, resume, init_from)
            except BaseException:
                self._resources.close()
                raise
        if self.config.curriculum:
            self._reporter.last_stages_random_return = settled.random_return
        elif settled.random_return is not None:
            self.random_return = settled.random_return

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

    @property
    def source(self) -> Any:
        """What the steps come from: the `source` that was given, or the one that the config names."""
        return self._feed.source

    @property
    def random_return(self) -> float | None:
        """The mean return of random play. Unless it is set before training starts, the run measures it."""
        return self._reporter.random_return

    @random_return.setter
    def random_return(self, value: float | None) -> None:
        self._reporter.random_return = value

    @property
    def stage(self) -> int:
        """The number of the stage that the run is in, from 1."""
        return 1 if self._progression.stage is None else self._progression.stage.number

    @property
    def env_kwargs(self) -> dict[str, Any]:
        """The arguments that the training envs have in this stage."""
        return dict(self._progression.config.env.kwargs)

    @property
    def best_score(self) -> tuple[float, int] | None:
        """The mean return of the run's best policy and the step that it is from, or None if it has no score yet."""
        return self._evaluator.best.score_and_step if self.agent.maximizes_return else None

    def steps(self) -> Iterator[Report]:
        """Train, yielding a report every `train.log_interval` steps. Leaving the loop saves and closes.

        Ctrl-C, SIGTERM or SIGHUP saves too, and then raises `KeyboardInterrupt`.
        """
        if not self._is_open:
            raise RuntimeError(_CLOSED)
        interrupts = self._interrupts
        with interrupts.deferring():
            try:
                self._resources.enter_context(interrupts.listening())
                # A loop that is never left must still save while its files are open.
                atexit.register(self.close)
                self._resources.callback(atexit.unregister, self.close)
                has_own_threads = self.agent.is_fused or self.source_info.uses_threads
                self._resources.enter_context(limited_threads(1 if has_own_threads else self.threads))
                trackers = Trackers(self.config, self.run_dir, self._reporter.log.earlier_rows, self.show_tracker)
                self._resources.callback(self._close_trackers, trackers)
                for report in self._reports():
                    trackers.pass_on_messages()
                    # The caller's code may take any time, so a signal interrupts it at once.
                    with interrupts.deferring(False):
                        yield report
            except Exception:
                self._has_failed = True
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
                    if not (self._feed.is_mid_update or self._saver.has_failed):
                        self._save_everything()

    def control(self, name: str, value: Any = None) -> Any:
        """Do as `relive control` does, such as `control("n-step", "off")`. Call it between two reports."""
        if name == "status":
            return self.status()
        if name == SHARE_POLICY:
            return write_policy(self._run.shared_policy_file, self.agents, self._progression.config, self.env_steps)
        with self._interrupts.deferring():
            result = self._controls.apply(name, value, self.env_steps)
            self._feed.sync(wait=True)
            if self._controls.wants_save:
                self._controls.wants_save = False
                self._save_everything() if self._controls.wants_quit else self._save()
        return result

    def set_env_kwargs(self, /, **kwargs: Any) -> None:
        """Begin a new stage, in which every env is made anew with these arguments. Call it between two reports.

        The other arguments stay as they are, and so does the stage if no value is new. The run is saved, so a resumed
        run keeps the arguments. If the env refuses them, this raises `InputError` and the old stage goes on.
        """
        if not self._is_open:
            raise RuntimeError(_CLOSED)
        if self._why_no_stages:
            raise InputError(f"set_env_kwargs: {self._why_no_stages}.")
        stage = self._progression.with_kwargs(kwargs, self.env_steps)
        if stage is not None and self._has_spent_budget:
            warnings.warn(f"set_env_kwargs: the run has ended, so {stage} does not begin.", stacklevel=2)
        elif stage is not None:
            with self._interrupts.deferring():
                self._begin_stage(stage, "set_env_kwargs")

    def status(self) -> dict[str, Any]:
        """Return the pipeline, the controls and the latest report's metrics."""
        latest = self._reporter.latest | {"env_steps": self.env_steps}
        status = {"pipeline": self.pipeline(), "controls": self._controls.settings(), "metrics": latest}
        return status | self.source_info.live_status() if self.source_info.live_status else status

    @property
    def source_info(self) -> SourceInfo:
        """What the source says of itself."""
        return self._feed.blocks.info

    @property
    def is_finished(self) -> bool:
        return self._scorer.is_solved or self._has_spent_budget

    def pipeline(self) -> str:
        return " → ".join([self._feed.name, *self.agent.describe()])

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
        last_stage = try_stages(self.config, envs) if self.config.curriculum else None
        first_stage = self.config.in_stage(listed_stage(self.config, 1))
        envs.use(first_stage)
        self._feed = enter(closing(Feed(first_stage, envs, source)))
        self.config = envs.truthful_config(self.source).in_stage(None)
        if isinstance(self.source, OfflineSource):
            settled = settle_for_data(self.config, self.source, init_from)
            self.config, self.choices = settled.config, settled.choices
        config = self.config
        self._progression = Progression(config)
        # The last stage's bounds have room for those of the others.
        self._task = self.source_info if last_stage is None else replace(self.source_info, spaces=last_stage.spaces)
        self.agents = build_agents(config, self._task, envs, earlier_policy(run if resume else None, init_from))
        pacer = self._feed.blocks.prepare(self.agents)
        pacer.frequency = config.train.update_frequency
        agent, *_ = self.agents.values()
        self._endless = EndlessWarning(agent)
        self._evaluator = enter(closing(Evaluator(self._progression.config, envs, self.source_info, self._endless)))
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
        self._start(progress, envs, is_untrained=progress is None and init_from is None)

    def _start(self, progress: Progress | None, envs: Envs, *, is_untrained: bool) -> None:
        config, learner, feed, evaluator = self.config, self._learner, self._feed, self._evaluator
        resumed = None if progress is None else continue_from(progress, learner, config)
        progression = self._progression
        opened = progression.stage
        is_same_stage = progress is None or progression.load_state_dict(progress.curriculum)
        staged = progression.config
        if progression.stage and (opened is None or progression.stage.number != opened.number):
            reopen(staged, self._task, learner, feed, evaluator)
        budget = self.budget = Budget(config, learner, self._started_at, progress)
        """The run's `seconds`, those `spent`, and the `share` that is gone of its steps or seconds."""
        self.mailbox = Mailbox(self._run)
        self._resources.callback(remove, self._run.shared_policy_file)
        self._controls.restore(self.env_steps)
        self._run.describe(config)
        self.threads = choose_threads(config, self.agent)
        for agent in self.agents.values():
            agent.threads = self.threads
            agent.interrupt_check = self._must_stop if budget.is_timed else self._interrupts.is_overdue
        feed.start(learner, resumed)
        clock = self._clock = Clock(None if progress is None else progress.seconds)
        self._scorer = Scorer(
            staged, evaluator, learner, budget, clock, self._interrupts, progress, by_training=envs.has_no_spare
        )
        self._reporter = Reporter(staged, learner, feed, budget, clock, evaluator, progress, is_untrained=is_untrained)
        self._resources.callback(self._reporter.close)
        feed.on_steps = self._reporter.see
        self._saver = Saver(config, progression, learner, feed, budget, clock, self._scorer, self._reporter)
        self._changer = StageChanger(
            self._task, progression, learner, feed, evaluator, self._scorer, self._reporter, clock
        )
        if not is_same_stage:
            self._changer.begin(progression.stage)

    @property
    def _has_spent_budget(self) -> bool:
        return self.agent.has_converged or self.env_steps >= self._learner.last_step

    def _close_trackers(self, trackers: Trackers) -> None:
        self.has_lost_tracker = not trackers.close(self._ending())

    def _ending(self) -> Ending:
        best = self.best_score
        summary = {} if best is None else {"best/score": best[0], "best/env_steps": best[1]}
        if self._has_failed or self._saver.has_failed:
            return Ending("failed", summary)
        return Ending("finished" if self.is_finished else "stopped", summary)

    def _must_stop(self) -> bool:
        return self.budget.is_up() or self._interrupts.is_overdue()

    def _reports(self) -> Iterator[Report]:
        interrupts = self._interrupts
        # A signal in the last evaluation left the last report to the resumed run.
        owes_report = self._reporter.log.last_step < self._learner.last_step <= self.env_steps
        if self.budget.has_run_out or self.agent.has_converged:
            owes_report = not self._reporter.reported_end
        if owes_report and (report := self._evaluate_and_report()):
            yield report
        if not self.is_finished:
            self._reporter.reported_end = False
            self._scorer.schedule.start()
            if self._progression.stage is not None:
                self.show_stage(f"Training in {self._progression.describe()}.")
        while not (self.is_finished or self._controls.wants_quit or interrupts.requested):
            if stage := self._progression.due(self.env_steps, self.budget):
                self._begin_stage(stage, "curriculum")
            if report := self._run_to_next_report():
                yield report
        if interrupts.requested:
            return
        if self.is_finished and self._progression.stage and self._progression.stage.is_early:
            warnings.warn(
                f"The run has ended in {self._progression.stage}, so its policy has not trained in the last stage. "
                "Extend the run, or end its stages sooner: until_share does so whatever the return.",
                stacklevel=3,
            )
        if self._evaluator.gap_warning:
            warnings.warn(self._evaluator.gap_warning, stacklevel=3)
        if recent := self._learner.episodes.recent:
            for key in sorted(set(self.config.train.log_info) - set(mean_info(recent))):
                warnings.warn(f"train.log_info: no recent episode had {key!r} in its info.", stacklevel=3)

    def _begin_stage(self, stage: Stage, asked_by: str) -> None:
        self._changer.change(self.config.in_stage(stage), asked_by)
        self._saver.save(is_finished=False, is_new_stage=True)
        self.show_stage(f"From step {self.env_steps:,}, training in {self._progression.describe()}.")

    def _run_to_next_report(self) -> Report | None:
        settings = self.config.train
        is_live = self.source_info.live_status is not None
        budget = self.budget
        eval_due, report_due = self._scorer.next_stop()
        stage_step, stage_time = self._progression.next_stop(budget)
        stop = min(next_multiple(self.env_steps, settings.log_interval), eval_due, stage_step, self._learner.last_step)
        if budget.is_timed:
            report_due = min(report_due, stage_time, running_time() + _SECONDS_BETWEEN_TIMED_REPORTS)
        else:
            stop = min(stop, self._saver.step_due)
            report_due = running_time() + _SECONDS_BETWEEN_LIVE_REPORTS if is_live else math.inf
        stop = max(int(stop), self.env_steps + 1)
        budget.go_on()
        while not (budget.is_up() or self._learner.env_steps >= stop or self._interrupts.requested):
            if self.agent.has_converged:
                break
            if (now := self._feed.advance(stop, budget, self._clock)) >= self._look_due:
                self._look_due = now + _SECONDS_BETWEEN_LOOKS
                self._answer_commands()
                self._check_episodes_end()
                if is_live and now >= self._saver.time_due:
                    self._save()
                if self._controls.wants_quit or now >= report_due:
                    break
        self._saver.has_unsaved_time = budget.is_timed
        if budget.has_run_out or self.agent.has_converged:
            self._end_here()
        elif self.env_steps == self._reporter.reported_at:
            return None
        self._check_episodes_end()
        report = self._evaluate_and_report()
        if self._saver.is_due:
            self._save()
        return report

    def _end_here(self) -> None:
        """Make this step the last, and let the source know: a league takes its last snapshot."""
        learner = self._learner
        learner.last_step = learner.env_steps
        learner.pacer.is_mid_round = False
        self._feed.sync(wait=False)
        if not learner.env_steps:
            warnings.warn("The time ran out before the first step. Give the run more with --minutes.", stacklevel=2)

    def _check_episodes_end(self) -> None:
        self._feed.check_episodes_end(self._endless, self._progression.began_at, is_finished=self.is_finished)

    def _answer_commands(self) -> None:
        for name, value, answer in self.mailbox.take():
            try:
                answer({"result": self.control(name, value)})
            except InputError as error:
                answer({"error": str(error)})

    def _evaluate_and_report(self) -> Report | None:
        """Evaluate if that is due. Return None if a signal cut the run's last evaluation short."""
        evaluation = self._scorer.evaluate_if_due(self.show_progress, is_last=self.is_finished)
        if evaluation is None:
            return None
        self._reporter.reported_end = self.is_finished
        self._saver.has_unsaved_time = self.budget.is_timed
        if not self._interrupts.requested:
            self._reporter.measure_random_play()
        report = self._reporter.report(evaluation)
        self._progression.note(report.metrics, self._learner)
        return report

    def _save_everything(self) -> None:
        """Save for the last time, with the steps that are still on their way."""
        self._feed.drain()
        self._scorer.offer_last_policy()
        self._save()

    def _save(self) -> None:
        self._saver.save(is_finished=self.is_finished)
