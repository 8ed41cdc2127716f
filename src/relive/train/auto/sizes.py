"""The rules that all agents share: how wide a network, how many envs, and how often to report."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from relive.agents import AgentConfig, BasePolicy
from relive.nets.encoders import Convolutions
from relive.train.auto.choices import Choices
from relive.train.auto.task import MOST_SLOW_ENVS, Task

_FEWEST_STEPS_OF_AN_ENV = 2_000
_MOST_PROCESSES = 4


def power_of_two(value: float, lowest: int, highest: int) -> int:
    return int(min(max(2 ** round(math.log2(max(value, 1))), lowest), highest))


def schedule(start: float, end: float, steps: float) -> dict[str, Any]:
    return {"start": start, "end": end, "steps": max(1, round(steps))}


def schedule_steps(task: Task, expected: int) -> int:
    """Return `train.total_timesteps`, which stands for the whole budget in every schedule."""
    return int(task.most_steps) if task.most_steps < math.inf else int(float(f"{expected:.2g}"))


def choose_hidden(task: Task, choices: Choices, width: int, reason: str) -> None:
    has_dense_layer = choices.value("agent.features") is not None or choices.value("agent.subtract_background")
    is_large = task.seen.has_board_or_image and not has_dense_layer
    choices.choose(reason, {"agent.hidden": [width] if has_dense_layer else [max(width, 128 * is_large), width]})


def multiplications(task: Task, choices: Choices) -> int:
    """Return the work of one forward pass through the encoder and the hidden layers chosen so far."""
    keys = {key: choices.value(f"agent.{key}") for key in (*AgentConfig.network_keys, "channels")}
    config = AgentConfig.model_validate({key: value for key, value in keys.items() if value is not None})
    with torch.random.fork_rng(devices=[]):
        if choices.value("agent.encoder"):
            return sum(map(math.prod, pairwise([256, *config.hidden])))
        encoder = BasePolicy(task.probe.observation_space, task.probe.action_space, config).new_encoder()
    total = sum(map(math.prod, pairwise([encoder.size, *config.hidden])))
    for part in encoder.modules():
        if isinstance(part, Convolutions):
            x = torch.zeros(1, *part.input_shape)
            for layer in part.layers:
                x = layer(x)
                total += layer.weight[0].numel() * x.numel() if isinstance(layer, nn.Conv2d | nn.Linear) else 0
    return total


def choose_env_count(task: Task, choices: Choices, steps: int, most: int) -> int:
    """Return `system.num_envs`: as many as leave each env a few whole episodes. A Godot game has its agents."""
    if task.probe.godot_agents:
        return task.probe.godot_agents
    each = max(_FEWEST_STEPS_OF_AN_ENV, 10 * min(task.probe.episode_length, 1_000))
    reason = "one forward pass chooses the actions of all these envs"
    if task.is_slow:
        most, each = min(most, MOST_SLOW_ENVS), 200
        reason = f"a step takes {task.env_seconds * 1e3:,.0f} ms, so several envs run in parallel"
    if task.probe.copies == "alone":
        choices.choose("copies of the env cannot run together, as when they need the same port", {"system.num_envs": 1})
        return int(choices.value("system.num_envs"))
    if task.probe.copies == "apart":
        most, reason = min(most, _MOST_PROCESSES), "each copy of the env needs a process of its own"
    count = power_of_two(steps / each / math.sqrt(2), 1, most)
    if task.seconds is None:
        count = math.gcd(count, steps)  # The run then ends on the very step that was asked for.
    choices.choose(reason if count > 1 else "the run is too short to need several envs", {"system.num_envs": count})
    return int(choices.value("system.num_envs"))


def choose_reporting(task: Task, steps: int, choices: Choices) -> None:
    if task.most_steps == math.inf:
        choices.choose("", {"train.total_timesteps": schedule_steps(task, steps)})
    if steps >= 200_000:
        interval = 1_000 * power_of_two(steps / 200_000, 1, 1_024)
        choices.choose("", {"train.log_interval": interval, "train.checkpoint_interval": 0})
        if task.seconds is None:
            choices.choose("", {"train.eval_interval": steps // 10})
    if task.probe.copies == "together" and (count := int(choices.value("system.num_envs"))) >= 8:
        choices.choose("", {"train.eval_episodes": 32, "train.eval_envs": min(count, 16)})
