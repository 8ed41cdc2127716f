"""Climb, a card game for three or more players: be the first to get rid of your cards.

relive train --env examples/climb.py:Climb --minutes 2 --run-dir runs/climb
relive play runs/climb --trust
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

RANKS, HAND = 9, 8
PASS = 0
"""Moves 1 to 9 play one card of that rank, and 10 to 18 a pair of 1s to 9s."""


class Climb(AECEnv):
    """The deck has a card of each rank for each player. Everyone gets eight, and the rest stay unseen.

    The leader plays one card or a pair. In turn, the others play as many of a higher rank, or pass. When all have
    passed, the last to play leads. The first player out scores 1, the last -1, and the others evenly between.
    """

    metadata = {"name": "climb", "render_modes": ["ansi"]}  # noqa: RUF012

    def __init__(self, players=3, render_mode=None):
        self.possible_agents = [f"player_{seat}" for seat in range(players)]
        self.render_mode = render_mode
        view = spaces.Box(0, 1, (3 * RANKS + 3 + players,), np.float32)
        self._observations = spaces.Dict({"observation": view, "action_mask": spaces.MultiBinary(1 + 2 * RANKS)})
        self._actions = spaces.Discrete(1 + 2 * RANKS)

    def observation_space(self, agent):
        return self._observations

    def action_space(self, agent):
        return self._actions

    def reset(self, seed=None, options=None):
        rng, players = np.random.default_rng(seed), len(self.possible_agents)
        deck = rng.permutation(np.arange(RANKS).repeat(players))
        self.hands = np.array([np.bincount(cards[:HAND], minlength=RANKS) for cards in np.split(deck, players)])
        self.played = np.zeros(RANKS, int)
        self.top_rank, self.top_count, self.passes_left = -1, 0, 0
        self.agents = list(self.possible_agents)
        self.agent_selection = self.agents[rng.integers(players)]
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        seat, players = self.possible_agents.index(agent), len(self.hands)
        hand, sizes = self.hands[seat], self.hands.sum(1) / HAND
        beats = np.arange(RANKS) > self.top_rank
        table = [self.top_count == 1, self.top_count == 2, self.passes_left / players]
        view = [hand / players, self.played / players, beats, table, sizes[seat:], sizes[:seat]]
        legal = [beats & (hand >= count) & (self.top_count in (0, count)) for count in (1, 2)]
        mask = np.concatenate([[self.top_count > 0], *legal], dtype=np.int8)
        return {"observation": np.concatenate(view, dtype=np.float32), "action_mask": mask}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        seat, players = self.possible_agents.index(mover), len(self.hands)
        self._cumulative_rewards[mover] = 0
        self._clear_rewards()
        if action == PASS:
            self.passes_left -= 1
        else:
            self.top_count, self.top_rank = 1 + (action - 1) // RANKS, (action - 1) % RANKS
            self.hands[seat, self.top_rank] -= self.top_count
            self.played[self.top_rank] += self.top_count
        following = ((seat + step) % players for step in range(1, players))
        others = [self.possible_agents[other] for other in following if self.hands[other].any()]
        if action != PASS:
            self.passes_left = len(others)
        if not self.passes_left:
            self.top_rank, self.top_count = -1, 0
        if not self.hands[seat].any():
            self.rewards[mover], self.terminations[mover] = 2 * len(others) / (players - 1) - 1, True
            if len(others) == 1:
                self.rewards[others[0]], self.terminations[others[0]] = -1, True
        self.agent_selection = others[0]
        self._accumulate_rewards()
        self._deads_step_first()

    def render(self):
        """Show what the player who is to move can see."""
        if not self.agents:
            return "The game is over."
        hand = np.arange(1, RANKS + 1).repeat(self.hands[self.possible_agents.index(self.agent_selection)])
        top = " ".join([str(self.top_rank + 1)] * self.top_count) or "nothing, so you lead"
        return (
            f"Cards left: {self.hands.sum(1)}. To beat: {top}. Your hand: {hand}\n"
            "0 passes, 1 to 9 play a card, and 10 to 18 a pair of 1s to 9s."
        )
