"""The rules for teams: who is on which side, and how a cooperative game is learned."""

from typing import Any

from relive.agents import POLICY_REGISTRY, PPO
from relive.config.schema import Config
from relive.league.auto.alliances import find_alliances, name_teams
from relive.league.auto.common import BOOKKEEPING_SECONDS, choose_agent, choose_inputs_of_game, has_one_space, task_of
from relive.league.auto.random_games import RandomGames
from relive.train.auto.choices import Choices
from relive.train.auto.rules import RULES, choose_the_rest
from relive.train.auto.sizes import choose_reporting, multiplications, power_of_two, schedule, schedule_steps
from relive.train.auto.task import Task, pass_seconds

_PASSES = 6
"""Of one move in one epoch: actor and critic each go forward once, and backward at twice that cost."""
_MOST_OWN_POLICIES = 4
_STEPS_FOR_AN_OWN_POLICY = 50_000
_STEPS_OF_A_STREAM = 16
"""In a rollout. With fewer, advantages rest mostly on the critic."""
_RIVALS_KEYS = ("league.scripted", "league.current_share", "league.outcome", "league.eval_opponent")
"""Keys that make sense only if somebody is to be beaten."""


def choose_sides(games: RandomGames, choices: Choices) -> None:
    """Put the players who win and lose together on one side, unless the user has said who is with whom."""
    if choices.is_given("league.sides", "league.cooperative"):
        return
    teams, reason, goes_by_names = find_alliances(games)
    if len(teams) == len(games.players) > 1:
        if len(teams) > 2 or not any(rewards.any() for rewards in games.turn_rewards):
            choices.note(f"each player is a side: {reason}. If there are teams, set league.cooperative or league.sides")
        return
    if len(teams) > 1:
        choices.choose(reason, {"league.sides": name_teams(teams)})
    elif choices.is_given(*_RIVALS_KEYS):
        choices.note(f"each player is a side, as your league keys require, although {reason}")
        return
    else:
        choices.choose(reason, {"league.cooperative": True})
    if games.has_early_exits and not goes_by_names and not choices.value("league.all_learn"):
        reason = "a player can be eliminated early, and what its team earns after that counts too"
        choices.choose(reason, {"league.share_later_rewards": True})


def choose_for_team(config: Config, games: RandomGames, name: str | None, choices: Choices) -> str:
    """Add the settings for a cooperative game to `choices`, and return the agent. `name` is the user's, if any."""
    name = name or choose_agent("ppo", "PPO is on-policy, so it keeps up with changing teammates", choices)
    task = task_of(config, games)
    if issubclass(POLICY_REGISTRY[name], PPO):
        _choose_for_ppo(name, task, games, choices)
    elif name in RULES and has_one_space(games.game):
        choose_the_rest(name, task, choices)
    return name


def _choose_for_ppo(name: str, task: Task, games: RandomGames, choices: Choices) -> None:
    if has_one_space(games.game):
        choose_inputs_of_game(name, task, choices)
    _choose_returns(games, choices)
    is_long = task.steps_at(BOOKKEEPING_SECONDS) >= 5_000_000 or task.seen.has_board_or_image
    network = {"agent.hidden": [128, 128] if is_long else [64, 64], "agent.activation": "relu"}
    choices.choose("a small network allows more games in the budget", network)
    epoch_seconds = _PASSES * pass_seconds(multiplications(task, choices)) + 2e-6
    epochs = 4 if task.step_seconds > 4 * epoch_seconds else 2
    choices.choose("the slower the game, the more often each move is reused", {"agent.epochs": epochs})
    steps = task.steps_at(BOOKKEEPING_SECONDS + (choices.value("agent.epochs") + 1) * epoch_seconds)

    policies = _choose_policies(games, steps, choices)
    movers = 1 if games.game.is_turn_based else len(games.players)
    # Teammates' moves are noise to each other, so an update needs many games.
    share = power_of_two(steps / policies / 800, 512, 4_096)
    rollout = choices.value("train.update_frequency", max(policies * share, 4 * movers * _STEPS_OF_A_STREAM))
    tables = min(rollout / len(games.players) / _STEPS_OF_A_STREAM, steps / (50 * movers * games.moves_per_player))
    sizes = {
        "system.num_envs": power_of_two(tables, 4, 128),
        "train.update_frequency": rollout,
        "agent.batch_size": power_of_two(rollout / policies / 4, 64, 1_024),
    }
    choices.choose(f"the budget then allows about {max(1, steps // rollout):,} rollouts", sizes)

    own_steps = schedule_steps(task, steps) / policies
    is_plain = not (task.codec.control_count or task.seen.images)
    settings: dict[str, Any] = {
        "agent.learning_rate": schedule(5e-3 if is_plain else 1e-3, 1e-4, own_steps),
        "agent.entropy_weight": 0.0 if task.codec.control_count else schedule(0.08, 0.005, own_steps),
        "agent.clip_critic_apart": True,
    }
    choices.choose("updates are large while the team finds its roles, and small at the end", settings)
    choose_reporting(task, steps, choices)


def _choose_policies(games: RandomGames, steps: int, choices: Choices) -> int:
    """Choose between one policy and one for each player, and return how many there are."""
    game, players = games.game, len(games.players)
    is_small = 1 < players <= _MOST_OWN_POLICIES and steps >= players * _STEPS_FOR_AN_OWN_POLICY
    # Players who take turns tell themselves apart by the order of their moves.
    if is_small and not game.is_turn_based and len(game.roles) < players:
        reason = "players with separate policies can divide up the work. To load one, pass `side=PLAYER`"
        choices.choose(reason, {"league.shared_policy": False})
    return players if choices.value("league.shared_policy") is False else len(set(game.policy_names))


def _choose_returns(games: RandomGames, choices: Choices) -> None:
    if games.pays_on_the_way:
        horizon = min(max(round(0.4 * games.moves_per_player), 10), 50)
        reason = f"most moves are rewarded immediately, so it looks about {horizon} moves ahead"
        choices.choose(reason, {"agent.gamma": round(1 - 1 / horizon, 3), "agent.gae_lambda": 0.8})
    else:
        choices.choose("rewards come late", {"agent.gamma": 0.99, "agent.gae_lambda": 0.9})
