"""A zero-sum game of simultaneous moves, given by its payoffs."""

import numpy as np
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

ROCK_PAYS_DOUBLE = ((0, -1, 2), (1, 0, -1), (-2, 1, 0))


class MatrixGame(ParallelEnv):
    """`payoffs` are the row player's. A player sees the other's last move, or one more value in the first round."""

    possible_agents = ("row", "column")

    def __init__(self, payoffs=ROCK_PAYS_DOUBLE, rounds=1):
        self.payoffs, self.rounds = np.array(payoffs, float), rounds
        self.start = max(self.payoffs.shape)

    def observation_space(self, agent):
        return Discrete(self.start + 1)

    def action_space(self, agent):
        return Discrete(self.payoffs.shape[agent == "column"])

    def reset(self, seed=None, options=None):
        self.agents, self.round = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, self.start), {}

    def step(self, actions):
        self.round += 1
        payoff = self.payoffs[actions["row"], actions["column"]]
        is_over = self.round == self.rounds
        self.agents = [] if is_over else self.agents
        obs = {"row": actions["column"], "column": actions["row"]}
        return obs, {"row": payoff, "column": -payoff}, dict.fromkeys(obs, is_over), dict.fromkeys(obs, False), {}
