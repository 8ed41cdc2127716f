"""The best policy of a run, and which scores may be compared with its score."""

import math
import shutil
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from relive.agents import BaseAgent
from relive.config.run_sections import DEFAULT_EVAL_MAX_STEPS
from relive.config.schema import Config
from relive.config.values import is_same
from relive.core.files import rename
from relive.runs.folder import RunFolder
from relive.runs.policies import stored_stage, write_policy
from relive.runs.state_files import DamagedError, read_state
from relive.train.evaluation.episodes import Evaluation


class BestPolicy:
    """Keeps the best policy so far in the run folder; of equally good ones, the latest.

    The config in its file says how the score was measured: `train.eval_actions` is the way that was played, and
    `train.eval_max_steps` is where episodes were cut, if any was. `relive eval` therefore measures alike.

    A best policy that was scored in another stage of a curriculum moves to a file with that stage's number.
    """

    def __init__(self, run: RunFolder, config: Config) -> None:
        self._file = run.best_file
        self._config = config
        self._score = -math.inf
        self._env_steps = 0
        self.max_steps = DEFAULT_EVAL_MAX_STEPS
        """The length at which the best policy's episodes were cut."""
        self.is_outdated = False
        """Whether the file's score was measured under other settings, and so no longer counts."""
        if self._file.exists():
            with suppress(DamagedError):
                stored = read_state(self._file)
                if self._is_of_this_stage(stored):
                    self._take_up(stored)
                else:
                    number = getattr(stored_stage(stored), "number", 1)
                    rename(self._file, self._file.with_stem(f"best-of-stage-{number}"))

    @property
    def score_and_step(self) -> tuple[float, int] | None:
        """None while the best policy has no score that counts."""
        return None if self.is_outdated or self._score == -math.inf else (self._score, self._env_steps)

    def offer(self, agent: BaseAgent, env_steps: int, score: float, result: Evaluation, max_steps: int) -> None:
        """`result` is the evaluation behind `score`, and `max_steps` the length at which it would cut an episode."""
        if self.max_steps not in (DEFAULT_EVAL_MAX_STEPS, max_steps):
            self.is_outdated = True
        if self.is_outdated:
            self._keep_former()
        elif not score >= self._score:
            return
        self.max_steps = max_steps if result.cut_episodes else self._config.train.eval_max_steps
        measured = {"eval_actions": "sampled" if result.sampled else "greedy", "eval_max_steps": self.max_steps}
        self._write(agent, env_steps, score, measured)

    def offer_unevaluated(self, agent: BaseAgent, env_steps: int, score: float | None) -> None:
        """`score` comes from training episodes. A policy without one replaces only another that has none."""
        if self.is_outdated or (-math.inf if score is None else score) >= self._score:
            self._write(agent, env_steps, score, {})

    def replace(self, agent: BaseAgent, env_steps: int, result: Evaluation, max_steps: int) -> None:
        """Take a policy whose evaluation the clock cut. It has no score, so any later one that has replaces it."""
        if self._file.exists():
            self._keep_former()
        self.max_steps = max_steps if max(result.lengths) >= max_steps else self._config.train.eval_max_steps
        self._write(agent, env_steps, None, {"eval_max_steps": self.max_steps})

    def _keep_former(self) -> None:
        """No score says that the new policy is the better one, so the old one is kept."""
        shutil.copyfile(self._file, self._file.with_stem(f"former-best-{self._env_steps}"))

    def _write(self, agent: BaseAgent, env_steps: int, score: float | None, measured: dict[str, Any]) -> None:
        config = self._config.model_copy(update={"train": self._config.train.model_copy(update=measured)})
        write_policy(self._file, {"": agent}, config, env_steps, score)
        self._score = -math.inf if score is None else score
        self._env_steps = env_steps
        self.is_outdated = False

    def _is_of_this_stage(self, stored: Mapping[str, Any]) -> bool:
        """`train.eval_kwargs` may make two stages the same to an evaluation."""
        stage = stored_stage(stored)
        if stage is None and self._config.stage is None:
            return True
        fixed = self._config.train.eval_kwargs
        before = stored["config"]["env"]["kwargs"] | (stage.kwargs if stage else {})
        return is_same(before | fixed, self._config.env.kwargs | fixed)

    def _take_up(self, stored: Mapping[str, Any]) -> None:
        before, now = stored["config"]["train"], self._config.plain()["train"]
        self._score = -math.inf if stored["score"] is None else stored["score"]
        self._env_steps = stored["env_steps"]
        self.max_steps = before["eval_max_steps"]
        if stored["score"] is None:
            return
        is_unchanged = {
            "eval_kwargs": now["eval_kwargs"] == before["eval_kwargs"],
            "eval_actions": now["eval_actions"] in ("auto", before.get("eval_actions", "greedy")),
            "eval_max_steps": now["eval_max_steps"] in (DEFAULT_EVAL_MAX_STEPS, self.max_steps),
        }
        if changed := [f"train.{key}" for key, same in is_unchanged.items() if not same]:
            self.is_outdated = True
            warnings.warn(
                f"The best score so far, {self._score:.4g}, was measured with another {' and '.join(changed)}, "
                "so it no longer counts. The next evaluation chooses a new best policy.",
                stacklevel=2,
            )
