"""The rules for a competitive game that is not searched: self-play that approaches an equilibrium."""

from typing import Any

from relive.agents import POLICY_REGISTRY, PPO
from relive.config.schema import Config
from relive.league.auto.common import (
    BOOKKEEPING_SECONDS,
    choose_agent,
    choose_game_reporting,
    choose_inputs_of_game,
    has_one_space,
    task_of,
)
from relive.league.auto.random_games import RandomGames
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import is_image, leaf_spaces
from relive.train.auto.choices import Choices
from relive.train.auto.sizes import multiplications, power_of_two, schedule, schedule_steps
from relive.train.auto.task import pass_seconds

_PASSES = 9
"""Of one move through a network: acting, the magnet, its value, and an epoch of actor and critic."""
_SNAPSHOTS = 20
_MOST_NEW_OBSERVATIONS = 0.25
"""The share of random moves that may show something new, in a game that counts as small."""
_FEW_OBSERVATIONS = 50
_POOL_KEYS = ("assignment", "selection", "pool_size", "exploration", "strata", "scripted", "current_share")


def choose_for_equilibrium(config: Config, games: RandomGames, name: str | None, choices: Choices) -> str:
    """Add the league's and the agent's settings to `choices`, and return the agent. `name` is the user's, if any."""
    name = name or choose_agent("mmd", "its self-play converges towards an equilibrium", choices)
    if not issubclass(POLICY_REGISTRY[name], PPO):
        return name
    game = games.game
    if game.is_shared and games.sides_differ_unseen():
        reason = "the sides get different rewards, and cannot observe which side they are"
        choices.choose(reason, {"league.shared_policy": False})
    policies = 1 if game.is_shared and choices.value("league.shared_policy") is not False else len(game.roles)
    steps = choose_learning(name, config, games, choices, policies=policies, seeks_equilibrium=name == "mmd")
    if name == "mmd":
        _choose_opponents(config, choices)
    rollout = choices.value("train.update_frequency")
    is_in_turns = policies > 1 and name == "mmd" and not choices.value("league.all_learn")
    # Sides that learn in turn must each answer the other's latest play.
    period = max(policies * rollout, steps // (500 if is_in_turns else _SNAPSHOTS))
    choices.choose("", {"league.alternation_steps": period, "train.eval_episodes": 100})
    return name


def choose_learning(
    name: str,
    config: Config,
    games: RandomGames,
    choices: Choices,
    *,
    policies: int = 1,
    role: int = 0,
    seeks_equilibrium: bool = False,
) -> int:
    """Choose the network, the batches and the schedules of `policies` PPO or MMD agents. Return the steps expected."""
    task = task_of(config, games, role)
    if policies == 1 or has_one_space(games.game):
        choose_inputs_of_game(name, task, choices)
    is_small = seeks_equilibrium and _can_average_actions(games, choices)
    _choose_returns(games, choices)

    is_rich = not is_small and games.moves_per_player > 3 and task.steps_at(BOOKKEEPING_SECONDS) >= 500_000
    hidden = [128, 128] if is_rich else [64, 64]
    choices.choose(
        "a small network allows more games in the budget", {"agent.hidden": hidden, "agent.activation": "relu"}
    )
    pass_cost = pass_seconds(multiplications(task, choices))
    epochs = 4 if task.step_seconds > 100 * _PASSES * pass_cost else 2 if games.moves_per_player > 3 else 1
    epochs = 1 if is_small and not task.is_slow else epochs  # Its noise is in the deal, which more passes only repeat.
    choices.choose("the slower the game, the more often each move is reused", {"agent.epochs": epochs})
    learning_seconds = BOOKKEEPING_SECONDS + _PASSES * pass_cost * choices.value("agent.epochs")
    steps = task.steps_at(learning_seconds + max(task.env_seconds - task.step_seconds, 0))

    rollout = choices.value("train.update_frequency", power_of_two(steps / 1_500, 256, 8_192))
    sizes = {
        "system.num_envs": power_of_two(min(rollout / 8, steps / (100 * games.moves_per_player)), 4, 256),
        "train.update_frequency": rollout,
        "agent.batch_size": power_of_two(rollout / 8, 256 if rollout >= 1_024 else 128, 1_024),
    }
    choices.choose(f"the budget then allows about {max(1, steps // rollout):,} rollouts", sizes)
    total = schedule_steps(task, steps)
    if is_small:
        _choose_for_small_game(games, total / policies, choices)
    else:
        _choose_schedules(name, total / policies, choices)
    choose_game_reporting(task, steps, choices)
    return steps


def _choose_returns(games: RandomGames, choices: Choices) -> None:
    if games.moves_per_player <= 50 and not games.pays_on_the_way:
        reason = "games are short and rewarded at the end, and discounting would shift the equilibrium"
        choices.choose(reason, {"agent.gamma": 1.0, "agent.gae_lambda": 0.5 if games.moves_per_player <= 3 else 0.8})
    elif games.pays_on_the_way:
        reason = "most moves are rewarded immediately, so later rewards are mostly noise"
        choices.choose(reason, {"agent.gamma": 0.98, "agent.gae_lambda": 0.7})
    else:
        choices.choose("games are long", {"agent.gamma": 0.997, "agent.gae_lambda": 0.95})


def _choose_schedules(name: str, steps: float, choices: Choices) -> None:
    settings: dict[str, Any] = {"agent.learning_rate": schedule(3e-3, 3e-4, steps), "agent.clip_critic_apart": True}
    if name == "mmd":
        settings["agent.barrier_weight"] = schedule(0.1, 0.02, steps) | {"shape": "exponential"}
    else:
        settings["agent.entropy_weight"] = schedule(0.05, 0.005, steps)
    choices.choose("updates and exploration start large and end small", settings)


def _can_average_actions(games: RandomGames, choices: Choices) -> bool:
    """Say whether observations recur so often that training will see each many times, and an MLP reads them."""
    has_trunk = any(choices.value(f"agent.{key}") for key in ("encoder", "gru_size", "planes", "centre"))
    has_images = any(is_image(leaf) for obs, _ in games.game.spaces for _, leaf in leaf_spaces(obs))
    has_controls = any(ActionCodec(actions).control_count for _, actions in games.game.spaces)
    do_recur = games.distinct_observations < _MOST_NEW_OBSERVATIONS * len(games.moves)
    return do_recur and not (has_trunk or has_images or has_controls)


def _choose_for_small_game(games: RandomGames, steps: float, choices: Choices) -> None:
    reason = f"random play shows only {games.distinct_observations:,} observations, so a table can average play"
    choices.choose(reason, {"agent.average": "actions", "agent.average_lag": 0.45})
    settings: dict[str, Any] = {"agent.clip_critic_apart": True, "agent.normalize_advantages": False}
    if games.distinct_observations <= _FEW_OBSERVATIONS:
        reason = "there are few positions, so a strong pull towards the recent policy can stop cycles"
        rates, barriers, magnet = (3e-3, 3e-4), (0.05, 0.005), {"agent.magnet_weight": 0.5}
    else:
        reason = "rare positions are learned slowly, so the pull towards the recent policy is weak"
        rates, barriers, magnet = (3e-3, 1e-3), (0.08, 0.025), {"agent.magnet_weight": 0.07, "agent.magnet_lag": 0.1}
    settings["agent.learning_rate"] = schedule(*rates, steps)
    settings["agent.barrier_weight"] = schedule(*barriers, steps) | {"shape": "exponential"}
    choices.choose(reason, magnet | settings)


def _choose_opponents(config: Config, choices: Choices) -> None:
    if choices.is_given(*(f"league.{key}" for key in _POOL_KEYS)):
        return
    assert config.league is not None
    if config.ray or config.league.share_later_rewards or choices.value("league.all_learn") is False:
        choices.choose("it plays against its latest policy", {"league.current_share": 1.0})
    else:
        choices.choose("it plays itself, and learns from the moves of every side", {"league.all_learn": True})
