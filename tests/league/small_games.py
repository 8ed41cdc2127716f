"""Games of a few turns, for three or four players."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

VECTORS = {size: spaces.Box(0, 9, (size,), np.float32) for size in (1, 2, 3)}


class Short(ParallelEnv):
    """A game of `turns` turns, which is as `see` and `pay` say."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("a", "b", "c")
    turns = 1

    def observation_space(self, agent):
        return VECTORS[1]

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.secret = list(self.possible_agents), 0, np.random.default_rng(seed).integers(3)
        return self._observations(), {}

    def step(self, actions):
        self.time += 1
        obs, rewards = self._observations(), self.pay(actions)
        ended = {agent: self.is_out(agent) for agent in actions}
        self.agents = [agent for agent in actions if not ended[agent]]
        return obs, rewards, ended, {}, {}

    def state(self):
        return np.array([self.secret, self.time], np.float32)

    def see(self, agent):
        return self.time

    def is_out(self, agent):
        return self.time == self.turns

    def _observations(self):
        shapes = {agent: self.observation_space(agent).shape for agent in self.agents}
        return {agent: np.full(shape, self.see(agent), np.float32) for agent, shape in shapes.items()}


class Auction(Short):
    """Each player's score is its bid."""

    def pay(self, actions):
        return dict(actions)


class Handicap(Auction):
    """The players' spaces differ, and c always comes last."""

    def action_space(self, agent):
        return spaces.Discrete(1 if agent == "c" else 2, start=0 if agent == "c" else 1)

    def observation_space(self, agent):
        return VECTORS["abc".index(agent) + 1]


class Chord(Short):
    """All see the same. The team earns 1 for each player who plays its own note."""

    def pay(self, actions):
        return dict.fromkeys(actions, sum(actions[agent] == note for note, agent in enumerate(self.possible_agents)))


class Duet(Chord):
    """Here b and c have the same spaces, and a has others."""

    def observation_space(self, agent):
        return VECTORS[1 + (agent == "a")]


class Lottery(Short):
    """The team earns a number that only the state shows."""

    def pay(self, actions):
        return dict.fromkeys(actions, self.secret)


class Sacrifice(Short):
    """Player a is out after one turn. If it chose 1, that costs it 1 and earns the others 4 at each later turn."""

    turns = 3

    def is_out(self, agent):
        return agent == "a" or self.time == self.turns

    def see(self, agent):
        return agent == "a"

    def pay(self, actions):
        if "a" in actions:
            self.was_brave = actions["a"] == 1
            return {"a": -1.0 * self.was_brave}
        return dict.fromkeys(actions, 4.0 * self.was_brave)


class Relay(Chord):
    """Player a is out after the first of two turns."""

    turns = 2

    def is_out(self, agent):
        return agent == "a" or self.time == self.turns

    def pay(self, actions):
        return dict.fromkeys(self.possible_agents, sum(actions.values()))


class Survival(Short):
    """Rivals who all earn 1 a turn, until one of them falls."""

    def pay(self, actions):
        self.fallen = self.possible_agents[self.secret] if sum(actions.values()) == 0 else None
        return {agent: float(agent != self.fallen) for agent in actions}

    def is_out(self, agent):
        return self.fallen is not None


class FinalScores(Auction):
    """Rivals who are all paid at the end, and all well."""

    turns = 5

    def pay(self, actions):
        return {agent: (30 + bid) * (self.time == self.turns) for agent, bid in actions.items()}


class Partners(Short):
    possible_agents = ("north", "east", "south", "west")

    def pay(self, actions):
        lead = np.sign(actions["north"] - actions["east"])
        return {"north": lead, "east": -lead, "south": lead, "west": -lead}


def by_name(returns, infos):
    return {"a": 3, "b": 1, "c": 1}
