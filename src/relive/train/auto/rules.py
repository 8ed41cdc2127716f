"""The rules that choose an agent and its settings. They read the probe and the budget, and never an env's name."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from relive.agents import get_policy_class
from relive.config.loading import takes_keys
from relive.core import nested
from relive.train.auto.choices import Choices
from relive.train.auto.inputs import choose_inputs
from relive.train.auto.off_policy import choose_for_dqn, choose_for_recurrent_dqn, choose_for_sac
from relive.train.auto.on_policy import choose_for_ppo
from relive.train.auto.sizes import choose_reporting
from relive.train.auto.task import Task

RULES = {
    "dqn": choose_for_dqn,
    "recurrent_dqn": choose_for_recurrent_dqn,
    "ppo": choose_for_ppo,
    "sac": choose_for_sac,
    "tqc": choose_for_sac,
}
"""Each chooses the rest of one agent's settings, and returns the steps that the run is expected to take."""
_PPO_SECONDS_A_STEP = 15e-6
_ENOUGH_FOR_PPO = 120_000
_PLENTY_FOR_PPO = 5_000_000
_MOST_COUNTED_NUMBERS = 8


def choose_agent(task: Task, choices: Choices) -> str:
    """Return the first of the agents that suit the task which also takes the keys that the user set."""
    spaces_ = task.probe.observation_space, task.probe.action_space
    others = [(name, "it accepts the keys that you set") for name in ("dqn", "tqc", "sac", "ppo")]
    for name, reason in [*_by_merit(task), *others]:
        if not get_policy_class(name).unsupported(*spaces_) and _takes_given_keys(name, choices):
            choices.choose(reason, {"agent.name": name})
            return name
    return ""


def choose_the_rest(name: str, task: Task, choices: Choices) -> None:
    choose_inputs(name, task.seen, choices)
    _choose_gamma(task, choices)
    if task.probe.godot_agents and task.hides_state and not choices.is_given("agent.gru_size"):
        choices.note(
            f"no memory, which Godot's plugin cannot run: but earlier steps explain {task.gain_from_the_past:.0%} "
            "of what happens next, so get_obs may leave something out, such as a velocity"
        )
    steps = RULES[name](name, task, choices)
    if (
        task.is_sparse
        and _can_count(task)
        and not task.probe.has_goals
        and (task.seen.is_countable or name == "ppo" or not _holding_helped(task))
    ):
        _choose_bonus(name, task, choices)
    choose_reporting(task, steps, choices)


def _by_merit(task: Task) -> list[tuple[str, str]]:
    codec = task.codec
    steps = task.steps_at(_PPO_SECONDS_A_STEP)
    about = f"about {float(f'{steps:.1g}'):,.0f} steps"
    is_discrete = isinstance(task.probe.action_space, spaces.Discrete)
    if task.starts_from_clone and not (is_discrete and task.seen.has_board_or_image):
        return [("ppo", "PPO can use the cloned policy as it is, and changes it only gradually")]
    if task.probe.has_goals and (is_discrete or not codec.logit_count):
        return [("dqn" if is_discrete else "tqc", "it can use hindsight replay with the env's goals")]
    if task.needs_memory:
        remembers = f"earlier steps explain {task.gain_from_the_past:.0%} of what happens next, so it needs a memory"
        return [("recurrent_dqn", remembers)] * (is_discrete and steps < _ENOUGH_FOR_PPO) + [("ppo", remembers)]
    plenty = "ppo", f"the budget allows {about}, and PPO learns fastest when steps are plentiful"
    if not codec.logit_count:
        if not codec.is_bounded and not task.has_action_range:
            return [("ppo", "the actions have no bounds")]
        is_plenty = steps >= _PLENTY_FOR_PPO and not task.is_sparse
        return [plenty] * is_plenty + [("tqc", "the actions are continuous, and TQC reuses each step many times")]
    if not is_discrete:
        return [("ppo", "PPO supports several discrete actions at once, also mixed with continuous ones")]
    if task.is_sparse and _can_count(task) and steps >= _ENOUGH_FOR_PPO:
        return [("ppo", "rewards are rare and states recur, so PPO can explore with a bonus for new states")]
    if task.is_sparse:
        return [("dqn", "rewards are rare, and DQN replays the few that it finds")]
    if task.seen.has_board_or_image:
        return [("dqn", "boards and images need a slow network, and DQN learns more from each step")]
    if steps >= 2 * _ENOUGH_FOR_PPO:
        return [plenty]
    return [("dqn", f"the budget allows only {about}, and DQN reuses each one many times")]


def _takes_given_keys(name: str, choices: Choices) -> bool:
    if not takes_keys(name, choices.given.get("agent", {})):
        return False
    # These keys ask for an agent with a buffer of transitions, or mean something else without one.
    wants_buffer = choices.given.get("replay") or choices.is_given("train.gradient_steps")
    wants_buffer = wants_buffer or choices.value("train.update_frequency", math.inf) < 64
    return not (wants_buffer and name in ("ppo", "recurrent_dqn"))


def _choose_gamma(task: Task, choices: Choices) -> None:
    lengths = task.probe.jitter.lengths
    horizon, reason = 100.0, "it looks about 100 steps ahead, as suits a task with continuous states"
    if task.seen.is_countable or task.seen.has_board_or_image:
        horizon, reason = 50.0, "each step changes the state a lot, so it looks about 50 steps ahead"
    if len(lengths) > 2 and min(lengths) == max(lengths) < 2 * horizon:
        horizon, reason = max(lengths[0] / 2, 10), f"episodes last only {lengths[0]} step{'s' * (lengths[0] > 1)}"
    choices.choose(reason, {"agent.gamma": round(1 - 1 / horizon, 3)})


def _can_count(task: Task) -> bool:
    """Say whether states recur often enough for a count of visits to mean something."""
    numbers = sum(leaf[0].size for _, leaf in nested.named_leaves(task.probe.jitter.steps.obs, ""))
    return task.seen.is_countable or numbers <= _MOST_COUNTED_NUMBERS


def _holding_helped(task: Task) -> bool:
    jitter, held = task.probe.jitter, task.probe.held
    return held is not None and (held.steps.terminated.sum() > jitter.steps.terminated.sum())


def _choose_bonus(name: str, task: Task, choices: Choices) -> None:
    bonus: dict[str, Any] = {"weight": 0.005 * (task.reward_size or 1) if name == "ppo" else 0.02}
    if not task.seen.is_countable:
        seen = [play.steps.next_obs for play in task.probe.plays]
        leaves = [leaf.reshape(len(leaf), -1) for _, leaf in nested.named_leaves(nested.concatenate(seen), "")]
        bonus["cell_size"] = [float(f"{spread / 2 or 0.25:.2g}") for spread in np.column_stack(leaves).std(0)]
    choices.choose(
        "random play found almost no reward, so new states earn an exploration bonus", {"agent.diversity": bonus}
    )
