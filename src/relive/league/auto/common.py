"""What the rules for competitive and for cooperative games have in common."""

import math

import numpy as np

from relive.config.loading import takes_keys
from relive.config.schema import Config
from relive.core import nested
from relive.core.seeding import derive_seed
from relive.league.auto.random_games import RandomGames
from relive.league.games.game import Game
from relive.spaces.leaves import is_image
from relive.train.auto.choices import Choices
from relive.train.auto.inputs import choose_inputs
from relive.train.auto.sizes import power_of_two, schedule_steps
from relive.train.auto.task import Task, task_from

BOOKKEEPING_SECONDS = 10e-6
"""What a league adds to each move."""
_SEED_PURPOSE = 103
_SHARE_OF_THE_PROBE, _MOST_SECONDS_OF_THE_PROBE = 0.03, 10.0


def probe_game(config: Config, game: Game) -> RandomGames:
    """Without a budget in time no clock is read, so that a seed always gives the same settings."""
    budget = config.train.max_seconds
    seconds = math.inf if budget is None else min(_SHARE_OF_THE_PROBE * budget, _MOST_SECONDS_OF_THE_PROBE)
    return RandomGames(game, derive_seed(config.train.seed, _SEED_PURPOSE), seconds)


def task_of(config: Config, games: RandomGames, role: int = 0) -> Task:
    """Return the game as one role sees it, in the form that the rules for envs read."""
    return task_from(games.as_probe(role), config)


def choose_game_reporting(task: Task, steps: int, choices: Choices) -> None:
    reporting = {"train.log_interval": 1_000 * power_of_two(steps / 100_000, 1, 1_024), "train.checkpoint_interval": 0}
    if task.most_steps == math.inf:
        reporting["train.total_timesteps"] = schedule_steps(task, steps)
    if task.seconds is None:
        reporting["train.eval_interval"] = max(steps // 10, 1)
    choices.choose("", reporting)


def choose_agent(preferred: str, reason: str, choices: Choices) -> str:
    """Return the `preferred` agent, unless the user has set keys that only DQN takes."""
    keys = choices.given.get("agent", {})
    if choices.given.get("replay") or (not takes_keys(preferred, keys) and takes_keys("dqn", keys)):
        preferred, reason = "dqn", "it accepts the keys that you set"
    choices.choose(reason, {"agent.name": preferred})
    return preferred


def choose_inputs_of_game(name: str, task: Task, choices: Choices) -> None:
    if not _holds_only_flags(task):
        choose_inputs(name, task.seen, choices)


def has_one_space(game: Game) -> bool:
    """Say whether settings for one role's observations suit all roles, whose policies share the agent's config."""
    return all(spaces == game.spaces[0] for spaces in game.spaces)


def _holds_only_flags(task: Task) -> bool:
    """Say whether the observations are 0s and 1s that form no declared board, and so are best read as they are."""
    leaves = (leaf for _, leaf in nested.named_leaves(task.probe.jitter.steps.obs, ""))
    return not any(map(is_image, task.seen.arrays.values())) and all(np.isin(leaf, (0, 1)).all() for leaf in leaves)
