"""What a job does: train its run, and score it."""

import json
import math
import traceback
from collections.abc import Callable, Generator
from contextlib import closing
from statistics import fmean

from relive.config.loading import load_config
from relive.core.errors import InputError, NotFiniteError, suggest
from relive.core.jit import compiling, running_time
from relive.envs.workers.worker import WorkerError
from relive.experiments.jobs import Done, Ending, Failed, Job, Message, Progress, Scoring, Stopped
from relive.replay.storage.allocation import TooLargeError
from relive.runs.folder import RunFolder
from relive.runs.report.runs import record_fresh_score
from relive.train import Trainer
from relive.train.evaluation.stored_run import evaluate_run

_SECONDS_BETWEEN_MESSAGES = 0.1
_SHARE_FOR_SCORING = 0.1
_EVALUATION, _STAGE = "eval/mean_return", "curriculum/stage"


def run_job(job: Job, show: Callable[[str], object]) -> Generator[Message, None, None]:
    """Yield the job's progress and then its ending. Closing the generator saves the run.

    `show` is given a line now and then while the job has nothing to yield.
    """
    try:
        ending = yield from _train_and_score(job, show)
    except NotFiniteError as error:
        ending = Failed("diverged", str(error))
    except (InputError, TooLargeError) as error:
        ending = Failed("refused", str(error))
    except WorkerError as error:
        ending = Failed("crashed", str(error))
    except Exception:
        ending = Failed("crashed", traceback.format_exc().rstrip())
    yield ending


def _train_and_score(job: Job, show: Callable[[str], object]) -> Generator[Progress, None, Ending]:
    config = load_config(job.sections, job.overrides)
    run = RunFolder(job.folder)
    key = job.scoring.metric or _EVALUATION
    compiled_before = compiling.seconds
    with closing(Trainer(config, job.folder, resume=True, init_from=job.init_from)) as trainer:
        trainer.show_progress = show
        trainer.show_tracker = lambda line: print(line, flush=True)
        stage = trainer.stage
        values = [row[key] for row in _rows_of(run) if key in row and row.get(_STAGE, stage) == stage]
        report, message_due = None, 0.0
        for report in trainer.steps():
            if trainer.is_finished and not job.keeps_buffer:
                trainer.config.train.save_buffer = False
            if report.metrics.get(_STAGE, stage) != stage:
                stage, values = int(report.metrics[_STAGE]), []
            if math.isfinite(report.metrics.get(key, math.nan)):
                values.append(report.metrics[key])
            if _EVALUATION in report.metrics or running_time() >= message_due:
                message_due = running_time() + _SECONDS_BETWEEN_MESSAGES
                if job.scoring.metric:
                    score = values[-1] if values else math.nan
                else:
                    score = max(values, default=report.mean_return)
                compiled = compiling.seconds - compiled_before
                yield Progress(report.env_steps, trainer.budget.share, report.mean_return, float(score), compiled)
    if not trainer.is_finished:
        return Stopped()
    score, summary = _score(run, job.scoring, trainer.budget.spent, show)
    # A run that `train.stop_return` ended early is taken to keep its last value.
    share = trainer.budget.share
    mean_evaluation = share * fmean(values) + (1 - share) * values[-1] if values else score
    return Done(
        score,
        trainer.env_steps,
        trainer.budget.spent,
        mean_evaluation,
        summary,
        was_finished=report is None,
        stage=trainer.stage,
        has_lost_tracker=trainer.has_lost_tracker,
    )


def _rows_of(run: RunFolder) -> list[dict[str, float]]:
    return [json.loads(line) for line in run.metrics_file.read_bytes().splitlines()]


def _score(
    run: RunFolder, scoring: Scoring, seconds: float, show: Callable[[str], object]
) -> tuple[float, dict[str, float]]:
    """Return a finished run's score, and the statistics of the fresh episodes behind it."""
    rows = _rows_of(run)
    if scoring.metric is not None:
        latest = {key: value for row in rows for key, value in row.items()}
        if scoring.metric not in latest:
            raise InputError(f"tune.metric: the run logged no {scoring.metric!r}. {suggest(scoring.metric, latest)}")
        return latest[scoring.metric], {}
    episodes = max(scoring.episodes, min(scoring.most_episodes, _affordable_episodes(rows, seconds)))
    result = evaluate_run(run.path, episodes=episodes, seed=scoring.seed, trust=True, show_progress=show)
    record_fresh_score(run, result.summary())
    return result.mean_return, result.summary() | {"cut_episodes": result.cut_episodes, "sampled": int(result.sampled)}


def _affordable_episodes(rows: list[dict[str, float]], seconds: float) -> int:
    """Go by what the run's own evaluations cost, and take the episodes to be as long as their longest were."""
    evaluations = [row for row in rows if _EVALUATION in row]
    steps = sum(row["eval/episodes"] * row["eval/mean_length"] for row in evaluations)
    if not (steps > 0 and rows[-1]["time/eval"] > 0):
        return 0
    episode_seconds = max(row["eval/mean_length"] for row in evaluations) * rows[-1]["time/eval"] / steps
    return int(_SHARE_FOR_SCORING * seconds / episode_seconds)
