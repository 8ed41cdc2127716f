"""The rules for the agents that learn from a buffer."""

import psutil

from relive.core import nested
from relive.train.auto.choices import Choices
from relive.train.auto.probe import HELD_STEPS
from relive.train.auto.sizes import (
    choose_env_count,
    choose_hidden,
    multiplications,
    power_of_two,
    schedule,
    schedule_steps,
)
from relive.train.auto.task import Task, pass_seconds

_UPDATE_OVERHEAD_SECONDS = 150e-6
_DQN_PASSES, _SAC_PASSES = 5, 14
"""The work of one transition in an update, in forward passes."""
_MOST_BUFFER_BYTES = 2**30
_EVEN_REWARDS = 3


def choose_for_dqn(name: str, task: Task, choices: Choices) -> int:
    is_small = not task.seen.has_board_or_image and (task.seconds or 0) < 60
    choose_hidden(task, choices, 64 if is_small else 128, "a small network allows more updates in the budget")
    choices.choose("", {"agent.batch_size": 64 if task.seen.images else 128})
    steps = _choose_pace(task, choices, _DQN_PASSES, most_steps_an_update=16)
    total = schedule_steps(task, steps)
    settings = {
        "agent.learning_rate": schedule(7e-4 if task.seen.images else 2e-3, 5e-5, total),
        "agent.epsilon": schedule(1, 0.01, 0.15 * total),
    }
    choices.choose("high at first to learn fast, then low to converge", settings)
    steady = {"agent.layer_norm": True} | (
        {} if choices.is_given("agent.target_update_interval") else {"agent.tau": 0.02}
    )
    choices.choose("these keep the Q-values stable at a high learning rate", steady)
    # Quantiles learn a rare, large reward only slowly.
    if (
        max(play.largest_reward for play in task.probe.plays) <= _EVEN_REWARDS * task.reward_size
        and task.codec.logit_count <= 32
    ):
        reason = "rewards are of similar size, and " * bool(task.reward_size)
        reason += "quantiles of the return are a richer target than its mean"
        choices.choose(reason, {"agent.value_quantiles": 8})
    _choose_buffer(task, choices, steps, n_step=3)
    return steps


def choose_for_recurrent_dqn(name: str, task: Task, choices: Choices) -> int:
    steps = task.steps_at(500e-6)
    choose_env_count(task, choices, steps, 16)
    total = schedule_steps(task, steps)
    settings = {"agent.learning_rate": schedule(2e-3, 1e-4, total), "agent.epsilon": schedule(1, 0.01, 0.2 * total)}
    choices.choose("high at first to learn fast, then low to converge", settings)
    _choose_rewards_and_warm_up(task, choices, steps)
    return steps


def choose_for_sac(name: str, task: Task, choices: Choices) -> int:
    is_small = task.codec.control_count <= 2 and (task.seconds or 0) < 300
    choose_hidden(task, choices, 64 if is_small else 128, "a small network allows more updates in the budget")
    choices.choose("", {"agent.batch_size": 128, "agent.temperature": 0.1, "agent.actor_interval": 2})
    steps = _choose_pace(task, choices, _SAC_PASSES, most_steps_an_update=4)
    rate = schedule(3e-3 if is_small else 2e-3, 1e-4, schedule_steps(task, steps))
    choices.choose("high at first to learn fast, then low to converge", {"agent.learning_rate": rate})
    steady = {"agent.critic_layer_norm": True, "agent.tau": 0.01}
    choices.choose("these keep the Q-values stable at a high learning rate", steady)
    choices.choose("", {"agent.target_entropy": -task.codec.control_count / 2})
    can_fail = any(play.steps.terminated.any() for play in task.probe.plays)
    if name == "tqc" and not choices.is_given("agent.value_quantiles"):
        reason = "a mistake can end an episode, so estimates are cautious" if can_fail else "no mistake is fatal"
        choices.choose(reason, {"agent.dropped_quantiles": 3 if can_fail else 1})
    _choose_buffer(task, choices, steps, n_step=3 if can_fail else 2)
    return steps


def _choose_pace(task: Task, choices: Choices, passes: int, most_steps_an_update: int) -> int:
    """Choose the update ratio and the envs. Return the steps that the run is expected to take."""
    work = passes * choices.value("agent.batch_size") * multiplications(task, choices)
    update_seconds = _UPDATE_OVERHEAD_SECONDS + pass_seconds(work)
    if task.seconds is None:
        frequency, repeats = power_of_two(task.most_steps / 25_000, 1, most_steps_an_update), 1
        reason = "steps are limited, so each is reused often"
    else:
        frequency = power_of_two(update_seconds / (2 * task.step_seconds), 1, most_steps_an_update)
        repeats = power_of_two(task.step_seconds / update_seconds / 2, 1, 4)
        reason = f"a step takes about {task.step_seconds * 1e6:,.0f} µs and an update {update_seconds * 1e6:,.0f} µs"
    choices.choose(
        reason, {"train.update_frequency": frequency} | ({"train.gradient_steps": repeats} if repeats > 1 else {})
    )
    steps = task.steps_at(update_seconds * repeats / choices.value("train.update_frequency"))
    choose_env_count(task, choices, steps, max(16, 2 * most_steps_an_update))
    return steps


def _choose_buffer(task: Task, choices: Choices, steps: int, n_step: int) -> None:
    # Any other key of the user's belongs to some kind of buffer, which then stays as it is.
    if set(choices.given.get("replay", {})) <= {"capacity", "n_step"}:
        obs = task.probe.jitter.steps.obs
        row_bytes = 64 + sum(leaf[:1].nbytes for _, leaf in nested.named_leaves(obs, ""))
        room = min(_MOST_BUFFER_BYTES, psutil.virtual_memory().total // 8) // row_bytes
        capacity = min(power_of_two(steps / 2, 2**14, 2**20), power_of_two(room, 2**10, 2**20))
        settings = {"replay.buffer_name": "ReplayBuffer", "replay.capacity": capacity, "replay.n_step": n_step}
        if task.probe.has_goals:
            hindsight = {"replay.buffer_name": "HindsightReplayBuffer", "replay.capacity": capacity}
            choices.choose("the env can compute the reward for any goal", hindsight)
            settings = {}
        choices.choose("n-step returns propagate rewards faster, and priorities are not worth their time", settings)
    _choose_rewards_and_warm_up(task, choices, steps)


def _choose_rewards_and_warm_up(task: Task, choices: Choices, steps: int) -> None:
    own_scale = choices.is_given("agent.reward_clip", "agent.normalize_rewards") or not set(
        choices.given.get("replay", {})
    ) <= {"capacity", "n_step"}
    if task.reward_size and not own_scale and (scale := float(f"{1 / task.reward_size:.2g}")) != 1:
        choices.choose(f"a typical reward is {task.reward_size:.2g}", {"agent.reward_scale": scale})
    warm_up = min(steps // 20, 20_000) if task.is_sparse else min(steps // 20, 5_000)
    choices.choose("", {"agent.learning_starts": warm_up})
    if task.is_sparse and not task.seen.is_countable:
        runs = {"length": HELD_STEPS, "share": schedule(0.5, 0, schedule_steps(task, steps) / 2)}
        choices.choose("random play found almost no reward, and held actions go farther", {"agent.random_runs": runs})
