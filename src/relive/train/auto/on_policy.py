"""The rules for PPO."""

from relive.train.auto.choices import Choices
from relive.train.auto.sizes import (
    choose_env_count,
    choose_hidden,
    multiplications,
    power_of_two,
    schedule,
    schedule_steps,
)
from relive.train.auto.task import Task, pass_seconds

_PASSES = 6
"""Of one step in one epoch: actor and critic each go forward once, and backward at twice that cost."""


def choose_for_ppo(name: str, task: Task, choices: Choices) -> int:
    is_long = task.seconds is not None and task.seconds >= 300
    choose_hidden(task, choices, 128 if is_long else 64, "a small network allows more updates in the budget")
    if task.seen.has_board_or_image:
        choices.choose("", {"agent.activation": "relu"})
    if task.needs_memory:
        choices.choose("a GRU remembers what the observation leaves out", {"agent.gru_size": 64})
    work = multiplications(task, choices) + 2 * int(choices.value("agent.gru_size", 0)) ** 2
    epoch_seconds = _PASSES * pass_seconds(work) + 0.5e-6
    epochs = 10 if task.step_seconds > 20 * epoch_seconds else 4 if task.step_seconds > epoch_seconds else 2
    choices.choose("the slower the env, the more often each step is reused", {"agent.epochs": epochs})
    steps = task.steps_at((choices.value("agent.epochs") + 1) * epoch_seconds)

    rollout = power_of_two(steps / 300, 128, 16_384)
    count = choose_env_count(task, choices, steps, min(rollout // 32, 256 if task.probe.is_compiled else 64))
    rollout = choices.value("train.update_frequency", max(rollout, 16 * count))
    sizes = {"train.update_frequency": rollout, "agent.batch_size": power_of_two(rollout / 8, 64, 1_024)}
    choices.choose(f"the budget then allows about {max(1, steps // rollout):,} rollouts", sizes)

    total = schedule_steps(task, steps)
    settings = {
        "agent.learning_rate": schedule(1e-3 if task.codec.control_count else 2e-3, 5e-5, total),
        "agent.entropy_weight": schedule(0.01, 0.001, total) if task.codec.logit_count else 0.0,
        "agent.kl_limit": 0.05,
        "agent.clip_critic_apart": True,
    }
    choices.choose("updates start large and end small, and a KL limit keeps them stable", settings)
    return steps
