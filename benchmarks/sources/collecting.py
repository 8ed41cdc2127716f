"""Acting, stepping and storing with 16 of Gymnasium's CartPoles in this process, against their steps alone."""

from contextlib import ExitStack, closing
from itertools import cycle

import gymnasium as gym
import numpy as np
import torch

from benchmarks.report import Result, at_most
from benchmarks.timing import Call, median_microseconds
from relive.agents import DQN, PPO, BaseAgent
from relive.envs import VectorSource, create_env
from relive.replay import ReplayBuffer

ENV_ID = "CartPole-v1"
NUM_ENVS = 16
ROLLOUT_STEPS = 128
ACTIONS = np.random.default_rng(0).integers(2, size=(1_000, NUM_ENVS))
BARE = "a bare loop"


def run() -> list[Result]:
    torch.set_num_threads(1)
    with ExitStack() as stack:
        sides = {BARE: bare_loop(), "no agent": with_no_agent(stack)}
        sides |= {agent_class.__name__: with_agent(agent_class, stack) for agent_class in (DQN, PPO)}
        times = median_microseconds(sides)
    bare = times.pop(BARE)
    return [
        at_most(f"collecting with {name}: {time:.0f} µs against {bare:.0f}", time / bare, unit=f"times {BARE}", bar=1.5)
        for name, time in times.items()
    ]


def bare_loop() -> Call:
    """The actions are random, and drawn beforehand."""
    envs = [gym.make(ENV_ID) for _ in range(NUM_ENVS)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    actions = cycle(ACTIONS.tolist())

    def step() -> None:
        for env, action in zip(envs, next(actions), strict=True):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return step


def with_no_agent(stack: ExitStack) -> Call:
    """The bare loop's actions, with every step stored in a replay buffer."""
    source = _open_source(stack)
    buffer = ReplayBuffer(100_000)
    actions = cycle(ACTIONS)

    def step() -> None:
        steps = source.collect(lambda obs, env_ids: next(actions))
        transition = steps.obs, steps.action, steps.reward, steps.next_obs, steps.terminated, steps.truncated
        buffer.add(*transition, env_ids=steps.env_ids)

    return step


def with_agent(agent_class: type[BaseAgent], stack: ExitStack) -> Call:
    """The network runs at every step, and nothing is learnt while the clock runs."""
    source = _open_source(stack)
    config = {"learning_starts": 0, "epsilon": 0.5} if agent_class is DQN else {}
    agent = agent_class(source.observation_space, source.action_space, config, seed=0)

    def choose_actions(obs: np.ndarray, env_ids: np.ndarray) -> np.ndarray:
        return agent.select_action(obs, env_ids=env_ids)

    for _ in range(ROLLOUT_STEPS):
        agent.store_steps(source.collect(choose_actions))
    agent.update()  # Some work, such as sizing the rewards, ends with the first one.

    def step() -> None:
        agent.store_steps(source.collect(choose_actions))
        if agent.env_steps % (NUM_ENVS * ROLLOUT_STEPS) == 0:
            agent.skip_update()  # Empties a rollout.

    return step


def _open_source(stack: ExitStack) -> VectorSource:
    return stack.enter_context(closing(VectorSource(create_env(ENV_ID, NUM_ENVS, mode="sync", seed=0))))
