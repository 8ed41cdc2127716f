"""The rules for a game that can be searched."""

import math
from contextlib import closing

from relive.config.loading import takes_keys
from relive.config.schema import Config
from relive.core.cores import usable_cores
from relive.league.auto.boards import choose_patterns
from relive.league.auto.common import choose_game_reporting, task_of
from relive.league.auto.random_games import RandomGames
from relive.league.search.searchable import NotSearchableError, SearchableGame
from relive.league.search.source import KEYS_OF_A_POOL
from relive.league.search.survey import Survey, survey
from relive.train.auto.choices import Choices
from relive.train.auto.inputs import choose_inputs
from relive.train.auto.sizes import multiplications, power_of_two, schedule, schedule_steps
from relive.train.auto.task import Task, pass_seconds

NAME = "alphazero"
_TREE_SECONDS = 5e-6
"""What the tree and a compiled game add to each simulation."""
_ASSUMED_COPY_SECONDS = 300e-6
_ROW_MULTIPLICATIONS = 4
"""A weight of a pattern comes from memory, and so costs as much as several multiplications."""
_SNAPSHOTS = 20
_KEYS_OF_OTHER_AGENTS = ("outcome", "all_learn", "central_critic", "share_later_rewards")


def choose_for_search(config: Config, games: RandomGames, name: str | None, choices: Choices) -> bool:
    """Add the settings of a search to `choices`, and say whether the game gets one. `name` is the user's, if any."""
    assert config.league is not None
    if name != NAME and (name is not None or not _takes_the_users_keys(choices)):
        return False
    try:
        with closing(SearchableGame(games.game)) as game:
            found = survey(game, is_vouched_for=config.league.perfect_information)
    except NotSearchableError as error:
        if name is not None:
            raise
        if games.game.is_turn_based and not games.game.is_cooperative:
            choices.note(f"no search, because {error.reason}")
        return False
    reason = "you say that nothing is hidden" if config.league.perfect_information else "nothing is hidden"
    choices.choose(f"{reason}, so it can search ahead", {"agent.name": NAME, "agent.players": len(game.players)})
    _choose_learning(config, task_of(config, games), game, found, choices)
    return True


def _takes_the_users_keys(choices: Choices) -> bool:
    of_other_agents = [f"league.{key}" for key in (*KEYS_OF_A_POOL, *_KEYS_OF_OTHER_AGENTS)]
    names_a_buffer = choices.given.get("replay", {}).keys() - {"capacity"}
    return takes_keys(NAME, choices.given.get("agent", {})) and not (
        names_a_buffer or choices.is_given(*of_other_agents)
    )


def _choose_learning(config: Config, task: Task, game: SearchableGame, found: Survey, choices: Choices) -> None:
    pass_cost = _choose_network(config, task, game, choices)
    # Without a budget in time no clock is read, so that a seed always gives the same settings.
    copy_seconds = _ASSUMED_COPY_SECONDS if task.seconds is None else found.step_seconds
    simulation_seconds = pass_cost + _TREE_SECONDS + (0 if game.is_compiled else copy_seconds)
    simulations = power_of_two(2 * found.mean_choices, 16, 32) if game.is_compiled else 8
    reason = "short searches in many games teach more than long searches in a few"
    choices.choose(reason, {"agent.simulations": simulations})
    # A table of patterns soon learns the luck of single games by heart, so steps are reused only if they are dear.
    reuse = 3 if game.is_compiled else 8
    move_seconds = choices.value("agent.simulations") * simulation_seconds + 4 * reuse * pass_cost
    cores = usable_cores() if game.is_compiled else 1
    moves = max(1, int(min(math.inf if task.seconds is None else cores * task.seconds / move_seconds, task.most_steps)))

    batch = choices.value("agent.batch_size", power_of_two(moves * reuse / 2_000, 128, 1_024))
    sizes = {
        "system.num_envs": power_of_two(moves / (20 * found.mean_length), 16, 512),
        "agent.batch_size": batch,
        "train.update_frequency": max(1, batch // reuse),
        "agent.learning_starts": min(1_000, moves // 20),
        "replay.capacity": min(max(moves // 8, 4_000), 600_000),
    }
    choices.choose(f"the budget then allows about {float(f'{moves:.2g}'):,.0f} moves", sizes)
    total = schedule_steps(task, moves)
    steps = {"agent.learning_rate": schedule(2.5e-3, 5e-5, total), "agent.weight_decay": 0.1 if moves > 2e6 else 0.4}
    choices.choose("updates start large and end small", steps)
    openings = min(round(found.mean_length / 3), 10)
    choices.choose("random openings show positions that good play avoids", {"league.opening_moves": openings})
    minor = {
        "agent.gamma": 1 - 0.2 / max(found.mean_length, 20),
        "league.alternation_steps": max(moves // _SNAPSHOTS, 1_000),
        "train.eval_episodes": 100 if game.is_compiled else 20,
    }
    choices.choose("", minor)
    choose_game_reporting(task, moves, choices)


def _choose_network(config: Config, task: Task, game: SearchableGame, choices: Choices) -> float:
    """Return about how many seconds the network takes for a position."""
    runs = choose_patterns(task, config.agent.channels, choices)
    if not runs and choices.value("agent.patterns") is None:
        choose_inputs(NAME, task.seen, choices)
    is_long = (task.seconds or math.inf) >= 300 and task.most_steps >= 1e6
    hidden = [128 if is_long else 64, 128, 64] if runs else [256 if is_long else 128, 128]
    choices.choose("a search evaluates many positions for each move", {"agent.hidden": hidden})
    first_width = next(iter(choices.value("agent.hidden")), 1)
    return pass_seconds(multiplications(task, choices) + _ROW_MULTIPLICATIONS * runs * first_width)
