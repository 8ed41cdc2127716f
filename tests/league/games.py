"""Small games whose right answers are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Ambush(AECEnv):
    """The hunter moves, then the prey, twice. The prey always wins with its last move. Their spaces differ."""

    metadata = {"name": "ambush"}  # noqa: RUF012
    possible_agents = ("hunter", "prey")

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1 if agent == "hunter" else 2,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "hunter" else 3)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.time = list(self.possible_agents), "hunter", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return np.full(1 if agent == "hunter" else 2, self.time, np.float32)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert self.action_space(mover).contains(action)
        self._cumulative_rewards[mover], self.time = 0, self.time + 1
        self.rewards = {"hunter": -1, "prey": 1} if self.time == 4 else {"hunter": 0.25 * (self.time == 2), "prey": 0}
        self.terminations = dict.fromkeys(self.agents, self.time == 4)
        self.agent_selection = self.possible_agents[self.time % 2]
        self._accumulate_rewards()


class Doubles(ParallelEnv):
    """Two against two, for three turns. Each team's second player is out after one.

    An observation is the turn and the player's place. The mask forbids a choice that moves with the turn. Choosing 1
    in the second part scores a goal, and red is paid 10 a turn whatever happens, so only `goals` tells who has won.
    """

    metadata = {"name": "doubles"}  # noqa: RUF012
    possible_agents = ("red_0", "red_1", "blue_0", "blue_1")

    def observation_space(self, agent):
        return spaces.Box(0, 3, (2,), np.float32)

    def action_space(self, agent):
        return spaces.MultiDiscrete([3, 2])

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.goals = list(self.possible_agents), 0, dict.fromkeys(self.possible_agents, 0)
        return self._show()

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        for agent, (first, second) in actions.items():
            assert first != self.time, "a masked move"
            self.goals[agent] += int(second)
        self.time += 1
        obs, infos = self._show()
        rewards = {agent: action[1] + 10.0 * agent.startswith("red") for agent, action in actions.items()}
        terminated = {agent: self.time == 3 or agent.endswith("1") for agent in actions}
        self.agents = [agent for agent in self.agents if not terminated[agent]]
        return obs, rewards, terminated, dict.fromkeys(actions, False), infos

    def _show(self):
        mask = ((np.arange(3) != self.time).astype(np.int8), np.ones(2, np.int8))
        obs = {agent: np.array([self.time, int(agent[-1])], np.float32) for agent in self.agents}
        return obs, {agent: {"action_mask": mask, "goals": self.goals[agent]} for agent in self.agents}


def blue_always_wins(returns, infos):
    return "blue"


class NeverScores:
    def __init__(self, observation_space, action_space):
        pass

    def act(self, obs, **_):
        first = obs["action_mask"][:, :3].argmax(1)
        return np.stack([first, 0 * first], 1)
