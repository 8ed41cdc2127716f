"""`time-to-solve` with the peers at RL Baselines3 Zoo's settings, so it compares settings as well as libraries."""

from dataclasses import replace

from benchmarks.peers.zoo import ACROBOT_DQN, CARTPOLE_DQN, CARTPOLE_PPO, PENDULUM_SAC
from benchmarks.report import Result
from benchmarks.training.time_to_solve import TASKS, compare

SETTINGS = {
    "cartpole-dqn": CARTPOLE_DQN,
    "cartpole-ppo": CARTPOLE_PPO,
    "acrobot-dqn": ACROBOT_DQN,
    "pendulum-sac": replace(PENDULUM_SAC, steps=20_000),
}


def run() -> list[Result]:
    return [compare("time-to-solve-zoo", task, SETTINGS[task.preset]) for task in TASKS]
