"""Evaluation during a run, with envs and a copy of the policy of its own."""

import math
from contextlib import suppress
from copy import deepcopy
from typing import Any

from relive.agents import BaseAgent
from relive.core.errors import InputError
from relive.envs import VectorSource
from relive.envs.seeding import derive_seed
from relive.train.config import Config
from relive.train.evaluation import DURING_TRAINING, Evaluation, play
from relive.train.policies import require_spaces, space_specs, write_policy
from relive.train.run_folder import RunFolder
from relive.train.run_source import RunSource
from relive.train.sources import Envs
from relive.train.spectrum import compare_spectrum, has_spectrum, plot_spectrum
from relive.train.state_files import DamagedError, read_state


class Evaluator:
    """Keeps the best policy so far in the run folder; of equally good ones, the latest."""

    def __init__(self, config: Config, envs: Envs, source: RunSource) -> None:
        self._config, self._envs, self._play_instead = config, envs, source.play_evaluation
        self._source: VectorSource | None = None
        self.is_on = config.train.eval_episodes > 0 and envs.exist
        self.best_score = -math.inf
        if config.train.stop_return is not None and not self.is_on:
            raise InputError("train.stop_return goes by evaluations, which need an env and train.eval_episodes.")

    def keep_best_in(self, run: RunFolder) -> None:
        self._run = run
        if run.best_file.exists():
            with suppress(DamagedError):
                self.best_score = read_state(run.best_file)["score"]

    def check(self, agent: BaseAgent) -> None:
        """Start the envs now, so that a fault in them shows before any training time is spent."""
        if self.is_on and self._source is None and self._play_instead is None:
            self._source = self._envs.for_evaluation(
                min(self._config.train.eval_envs, self._config.train.eval_episodes)
            )
            require_spaces(space_specs(agent), self._source.observation_space, self._source.action_space)

    def evaluate(self, agent: BaseAgent, env_steps: int, on_step: Any) -> dict[str, float]:
        settings = self._config.train
        seed = derive_seed(derive_seed(settings.seed, DURING_TRAINING), env_steps)
        if self._play_instead is not None:
            return _as_metrics(self._play_instead(settings.eval_episodes, seed, on_step))
        assert self._source is not None
        policy = deepcopy(agent.policy)
        result = play(policy, self._source, settings.eval_episodes, seed, settings.eval_max_steps, on_step=on_step)
        score, spectrum = result.mean_return, None
        if not agent.maximizes_return:
            score = env_steps
            if has_spectrum(policy, self._envs.specimen()):
                spectrum = compare_spectrum(policy, self._envs.specimen())
                result.info |= spectrum.summary()
        if score >= self.best_score:
            write_policy(self._run.best_file, {"": agent}, self._config, env_steps, score)
            self.best_score = score
        if spectrum is not None and env_steps >= self._config.total_steps and hasattr(self._envs.specimen(), "walls"):
            plot_spectrum(spectrum, self._envs.specimen().walls, self._run.path / "eigenvectors.png")
        return _as_metrics(result)

    def close(self) -> None:
        if self._source is not None:
            self._source.close()


def _as_metrics(result: Evaluation) -> dict[str, float]:
    return {f"eval/{key}": value for key, value in result.summary().items()}
