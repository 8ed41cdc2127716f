"""Small games to search, and some that must not be searched."""

import threading

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from relive.envs import CompiledGame


class Nim(AECEnv):
    """Take one to three stones. Whoever takes the last wins, so with two players one should leave a multiple of 4."""

    metadata = {"name": "nim"}  # noqa: RUF012

    def __init__(self, stones=10, players=2):
        self.start = stones
        self.possible_agents = [f"player_{number}" for number in range(players)]
        self._seen = spaces.Dict(observation=spaces.MultiBinary(stones + 1), action_mask=spaces.MultiBinary(3))
        self._moves = spaces.Discrete(3, start=1)

    def observation_space(self, agent):
        return self._seen

    def action_space(self, agent):
        return self._moves

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), self.possible_agents[0]
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self.stones = self.start

    def observe(self, agent):
        seen = (np.arange(self.start + 1) == self.stones).astype(np.int8)
        return {"observation": seen, "action_mask": (np.arange(1, 4) <= self.stones).astype(np.int8)}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert 1 <= action <= self.stones
        self._cumulative_rewards[mover] = 0
        self.rewards = self.take(mover, action)
        self.terminations = dict.fromkeys(self.agents, self.stones == 0)
        self.agent_selection = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        self._accumulate_rewards()

    def take(self, mover, count):
        self.stones -= count
        return {agent: (self.stones == 0) * (1 if agent == mover else -1) for agent in self.agents}


class TolledNim(Nim):
    """Every stone that is taken also pays each other player 0.1, which they hear of only at their next turn."""

    def take(self, mover, count):
        return {agent: paid + 0.1 * count * (agent != mover) for agent, paid in super().take(mover, count).items()}


class HiddenCard(Nim):
    """A card that nobody sees decides whether the last stone wins or loses."""

    def reset(self, seed=None, options=None):
        super().reset()
        self.card = np.random.default_rng(seed).choice([-1, 1])

    def take(self, mover, count):
        return {agent: self.card * paid for agent, paid in super().take(mover, count).items()}


class HiddenMine(Nim):
    """One game in a thousand has a mine, on which the last move loses."""

    def reset(self, seed=None, options=None):
        super().reset()
        self.ticket = int(np.random.default_rng(seed).integers(1_000))

    def take(self, mover, count):
        return {agent: paid if self.ticket else -paid for agent, paid in super().take(mover, count).items()}


class HiddenMove(Nim):
    """The first move takes one stone whatever it is, and is remembered."""

    def take(self, mover, count):
        if self.stones == self.start:
            self.secret, count = count, 1
        return super().take(mover, count)


class OpenHistory(Nim):
    """Each player moves twice in a row, and the game keeps all moves. So two orders look alike, and hide nothing."""

    def reset(self, seed=None, options=None):
        super().reset()
        self.history, self.last_seed = [], seed

    def step(self, action):
        mover = self.agent_selection
        super().step(action)
        self.history.append(action)
        if len(self.history) % 2 and self.stones:
            self.agent_selection = mover


class PlainSpaces(Nim):
    def __init__(self):
        super().__init__()
        self.observation_space, self.action_space = self._seen, self._moves


class SharedBoard(Nim):
    """Everyone sees the first player's stones in the first plane."""

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.MultiBinary((4, 3, 2)), action_mask=spaces.MultiBinary(3))

    def reset(self, seed=None, options=None):
        super().reset()
        self.board = np.zeros((4, 3, 2), np.int8)

    def observe(self, agent):
        return super().observe(agent) | {"observation": self.board}

    def take(self, mover, count):
        self.board.reshape(-1, 2)[self.stones - count : self.stones, self.possible_agents.index(mover)] = 1
        return super().take(mover, count)


class Described(Nim):
    """It lists a render mode, and takes none."""

    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    def render(self):
        return f"{self.stones} stones are left"


class Locked(Nim):
    def reset(self, seed=None, options=None):
        super().reset()
        self.lock = threading.Lock()


class KeptOutside(Nim):
    """Copies share their stones."""

    pile = 0

    @property
    def stones(self):
        return KeptOutside.pile

    @stones.setter
    def stones(self, count):
        KeptOutside.pile = count


class DiceNim(CompiledGame):
    """Nim in which a die may put a stone back. Whoever takes three moves again."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.observation_space = spaces.Box(0, 20, (1,), np.float32)
        self.action_space = spaces.Discrete(3)
        self.stones = 0

    def start(self):
        self.stones, self.player = 12, 0

    def advance(self, action):
        mover = self.player
        self.stones -= action + 1
        if self.stones <= 0:
            return (1.0 - 2 * mover, 2 * mover - 1.0), True
        self.stones += self.np_random.integers(0, 2)
        self.player = mover if action == 2 else 1 - mover
        return (0.0, 0.0), False

    def observe(self):
        return self.stones
