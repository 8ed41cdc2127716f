"""A sound env and a sound game, and copies of them with one fault each."""

# ruff: noqa: NPY002
import os
import threading
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv


class Walk(gym.Env):
    """Walk right along a noisy line. Either end terminates, and a time limit truncates."""

    limit = 40

    def __init__(self):
        self.observation_space = spaces.Box(-3, 3, (2,), np.float32)
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.noise()
        self.steps = 0
        return self.observe(), self.info()

    def step(self, action):
        self.move(action)
        self.steps += 1
        return self.observe(), self.reward(), *self.ending(), self.info()

    def noise(self):
        return self.np_random.uniform(-0.5, 0.5)

    def move(self, action):
        self.position += 0.2 * (action - 1) + 0.1 * self.noise()

    def observe(self):
        return np.array([self.position, abs(self.position)], np.float32)

    def reward(self):
        return float(self.position)

    def ending(self):
        return bool(abs(self.position) > 2), self.steps >= self.limit

    def info(self):
        return {}


class Masked(Walk):
    """Action 2 is illegal on the right, and action 0 on the left."""

    def mask(self):
        return np.array([self.position > 0, True, self.position <= 0], np.int8)

    def info(self):
        return {"action_mask": self.mask()}

    def move(self, action):
        if not Masked.mask(self)[action]:
            raise ValueError("illegal move")
        super().move(action)


class Countdown(Walk):
    """Truly ends after a fixed number of steps, and shows the time left."""

    def observe(self):
        return np.array([self.position, 1 - self.steps / self.limit], np.float32).clip(-3, 3)

    def ending(self):
        return self.steps >= self.limit, False


class FillsABoard(Countdown):
    """Truly ends once every cell is full, in a random order."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.MultiBinary(self.limit)

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.order = self.np_random.permutation(self.limit)
        return super().reset()

    def observe(self):
        return (self.order < self.steps).astype(np.int8)


class OutsideSpace(Walk):
    def observe(self):
        return np.array([self.position, 240], np.float32)


class OutsideDiscrete(Walk):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Discrete(3)

    def observe(self):
        return int(abs(self.position) * 3)


class NotFinite(Walk):
    def reward(self):
        return np.nan if self.position > 1 else self.position


class WrongShape(Walk):
    def observe(self):
        return np.zeros(3, np.float32)


class WrongDtype(Walk):
    def observe(self):
        return super().observe().astype(np.float64)


class IgnoresSeed(Walk):
    def noise(self):
        return np.random.default_rng().uniform(-0.5, 0.5)


class GlobalRandom(Walk):
    def noise(self):
        return np.random.uniform(-0.5, 0.5)


class SameStart(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed or 0)


WORLD = {}


class SharesState(Walk):
    position = property(lambda self: WORLD["position"], lambda self, value: WORLD.update(position=value))


class NeverEnds(Walk):
    def move(self, action):
        super().move(action)
        self.position *= 0.8

    def ending(self):
        return False, False


class TimeLimitTerminates(Walk):
    def ending(self):
        return any(super().ending()), False


class DistantTimeLimitTerminates(TimeLimitTerminates):
    limit = 50_000


class HiddenTimeLimitTerminates(TimeLimitTerminates):
    steps = property(lambda self: self.clock[0], lambda self, value: setattr(self, "clock", [value]))


class FixedSeed(Walk):
    def reset(self, *, seed=None, options=None):
        self.generator = np.random.default_rng(42)
        return super().reset(seed=seed)

    def noise(self):
        return self.generator.uniform(-0.5, 0.5)


class OneCopy(Walk):
    is_open = False

    def __init__(self):
        if OneCopy.is_open:
            raise OSError("the port is in use")
        OneCopy.is_open = True
        super().__init__()

    def close(self):
        OneCopy.is_open = False


class RunningScore(Walk):
    def reward(self):
        return self.steps // 5


class SwapsRewardAndEnding(Walk):
    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, terminated, reward, truncated, info


class MaskMissing(Masked):
    def info(self):
        return {}


class MaskAllowsTooMuch(Masked):
    def mask(self):
        return np.ones(3, np.int8)


class MaskEmpty(Walk):
    def info(self):
        return {"action_mask": np.full(3, self.steps != 5, np.int8)}


class MaskWrongSize(Masked):
    def mask(self):
        return np.ones(4, np.int8)


class MaskInverted(Masked):
    def mask(self):
        return 1 - super().mask()


class PunishesIllegalMoves(Masked):
    def step(self, action):
        if not Masked.mask(self)[action]:
            return self.observe(), -10.0, False, False, self.info()
        return super().step(action)


class MaskInvertedAndPunished(PunishesIllegalMoves, MaskInverted):
    pass


class MaskLeavesPunishedMoves(PunishesIllegalMoves, MaskAllowsTooMuch):
    pass


class MaskUnderAnotherName(Walk):
    def info(self):
        return {"legal_moves": [0, 1]}


class HugeRewards(Walk):
    def reward(self):
        return 1e5 * self.position


class HugeObservations(Walk):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def observe(self):
        return 1e4 * super().observe()


class DarkImage(Walk):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (8, 8), np.uint8)

    def observe(self):
        return (np.linspace(-3, 3, 64) < self.position).astype(np.uint8).reshape(8, 8)


class ConstantObservation(Walk):
    def observe(self):
        return np.ones(2, np.float32)


class NoReward(Walk):
    def reward(self):
        return 0.0


class IgnoresActions(Walk):
    def move(self, action):
        super().move(1)


class ReusesArray(Walk):
    def __init__(self):
        super().__init__()
        self.array = np.zeros(2, np.float32)

    def observe(self):
        self.array[:] = super().observe()
        return self.array


class ResetForgets(Walk):
    def __init__(self):
        super().__init__()
        self.position = 0.0

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.steps = 0
        self.position = np.clip(self.position, -1, 1)
        return self.observe(), {}


class OldApi(Walk):
    def reset(self):
        return super().reset()[0]

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        return obs, reward, terminated or truncated, {"TimeLimit.truncated": truncated}


class Raises(Walk):
    def reward(self):
        return 1 / (10 - self.steps) if self.steps < 10 else 1 / 0


class Slow(Walk):
    def move(self, action):
        time.sleep(0.05)
        super().move(action)


class Hangs(Walk):
    def move(self, action):
        threading.Event().wait()


class Crashes(Walk):
    def move(self, action):
        os._exit(3)


SOUND = [Walk, Masked, Countdown, FillsABoard]
FAULTS = {
    OutsideSpace: ("error", "outside-space"),
    OutsideDiscrete: ("error", "outside-space"),
    NotFinite: ("error", "not-finite"),
    WrongShape: ("error", "interface"),
    WrongDtype: ("warning", "dtype"),
    IgnoresSeed: ("error", "seed"),
    GlobalRandom: ("warning", "seed"),
    SameStart: ("warning", "same-start"),
    SharesState: ("error", "shared-state"),
    NeverEnds: ("warning", "never-ends"),
    TimeLimitTerminates: ("warning", "time-limit"),
    DistantTimeLimitTerminates: ("warning", "time-limit"),
    MaskMissing: ("error", "mask-missing"),
    MaskAllowsTooMuch: ("error", "mask-wrong"),
    MaskEmpty: ("error", "mask-empty"),
    MaskWrongSize: ("error", "mask-wrong"),
    MaskInverted: ("error", "mask-inverted"),
    MaskUnderAnotherName: ("warning", "mask-missing"),
    HugeRewards: ("warning", "reward-size"),
    HugeObservations: ("warning", "observation-size"),
    ConstantObservation: ("warning", "constant-observation"),
    DarkImage: ("warning", "observation-size"),
    NoReward: ("warning", "no-reward"),
    IgnoresActions: ("error", "no-effect"),
    ReusesArray: ("warning", "reused-array"),
    ResetForgets: ("error", "reset"),
    OldApi: ("warning", "old-api"),
    FixedSeed: ("warning", "same-start"),
    OneCopy: ("warning", "one-copy"),
    RunningScore: ("warning", "running-score"),
    MaskInvertedAndPunished: ("error", "mask-inverted"),
    MaskLeavesPunishedMoves: ("warning", "mask-wrong"),
    SwapsRewardAndEnding: ("error", "interface"),
    Raises: ("error", "exception"),
}
"""Each env's level and kind of finding."""
FAULTS_OF_THE_PROCESS = {Slow: ("warning", "slow"), Hangs: ("error", "hang"), Crashes: ("error", "crash")}


class Nim(AECEnv):
    """Two players take 1 to 3 sticks in turn, and whoever takes the last wins."""

    def __init__(self):
        self.metadata = {"name": "nim"}
        self.possible_agents = ["player_0", "player_1"]
        self._observations = spaces.Box(0, 12, (1,), np.float32)
        self._actions = spaces.Discrete(3)

    def observation_space(self, agent):
        return self._observations

    def action_space(self, agent):
        return self._actions

    def observe(self, agent):
        return np.array([self.sticks], np.float32)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.agent_selection = self.agents[0]
        self.sticks = int(np.random.default_rng(seed).integers(8, 13))
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: self.info(agent) for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        if action + 1 > self.sticks:
            raise ValueError("too few sticks")
        self.sticks -= action + 1
        if not self.sticks:
            self.rewards = {agent: 1 if agent == mover else -1 for agent in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)
        self._accumulate_rewards()
        self.infos = {agent: self.info(agent) for agent in self.agents}
        self.agent_selection = self.next_player(mover)

    def info(self, agent):
        return {"action_mask": (np.arange(3) < self.sticks).astype(np.int8)}

    def next_player(self, mover):
        return self.agents[1 - self.agents.index(mover)]


class NimWithoutSecondMask(Nim):
    def info(self, agent):
        return super().info(agent) if agent == "player_0" else {}


class NimKeepsTheTurn(Nim):
    def next_player(self, mover):
        return super().next_player(mover) if self.terminations[mover] else mover


class NimIgnoresSeed(Nim):
    def reset(self, seed=None, options=None):
        super().reset()


GAME_FAULTS = {NimWithoutSecondMask: "mask-missing", NimKeepsTheTurn: "interface", NimIgnoresSeed: "seed"}
