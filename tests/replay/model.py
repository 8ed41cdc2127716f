"""The slow twin of the buffers: plain lists of whole observations, with no sharing and no cleverness."""

from dataclasses import dataclass, field

import numpy as np

from relive.core import nested


@dataclass
class Episode:
    steps: list = field(default_factory=list)
    terminated: bool = False


@dataclass
class Step:
    obs: object
    action: object
    reward: float
    next_obs: object
    extras: dict
    bonus: float
    episode: Episode
    time: int
    id: int | None = None
    priority: float = 1.0


def assert_same(actual, expected):
    """Equal in structure, dtype, shape and every bit."""
    assert fingerprint(actual) == fingerprint(expected), f"{actual} is not {expected}"


def fingerprint(tree):
    leaves = ((path, np.asarray(leaf)) for path, leaf in nested.named_leaves(tree, ""))
    return sorted((path, leaf.dtype.name, leaf.shape, leaf.tobytes()) for path, leaf in leaves)


def zeros_like(tree):
    return nested.map_leaves(np.zeros_like, tree)


class RingModel:
    def __init__(self, capacity, gamma=0.5):
        self.capacity, self.gamma = capacity, gamma
        self.n_step, self.reward_scale, self.reward_clip, self.bonus_weight = 1, 1.0, None, 1.0
        self.held, self.running, self.issued, self.largest = {}, {}, 0, 1.0

    def add_step(self, stream, obs, action, reward, next_obs, terminated, truncated, extras, bonus=0.0):
        last = self.running.get(stream)
        if last and fingerprint(last.steps[-1].next_obs) != fingerprint(obs):
            self.end_episode([stream])
        episode = self.running.setdefault(stream, Episode())
        step = Step(obs, action, reward, next_obs, extras, bonus, episode, len(episode.steps))
        episode.steps.append(step)
        episode.terminated = bool(terminated)
        self._on_step(step)
        if terminated or truncated or self._is_full(episode):
            self.end_episode([stream])

    def end_episode(self, streams):
        for stream in streams:
            if stream in self.running:
                self._on_end(self.running.pop(stream))

    def update_priorities(self, ids, errors, eps):
        for step_id, error in dict(zip(ids, errors, strict=True)).items():
            if step_id in self.held:
                self.held[step_id].priority = abs(error) + eps
                self.largest = max(self.largest, abs(error) + eps)

    def chances(self, alpha):
        return _shares(list(self.held.values()), alpha)

    def reward_of(self, step, reward=None):
        reward = self.reward_scale * (step.reward if reward is None else reward)
        if self.reward_clip is not None:
            reward = min(max(reward, -self.reward_clip), self.reward_clip)
        return reward + self.bonus_weight * step.bonus

    def ahead(self, step_id, count):
        step = self.held[step_id]
        return step.episode.steps[step.time : step.time + count]

    def check_transition(self, row, step_id):
        steps = self.ahead(step_id, self.n_step)
        terminated = _ends_in_termination(steps[-1])
        reward = sum(self.gamma**age * self.reward_of(step) for age, step in enumerate(steps))
        assert_same((row.obs, row.action, row.extras), (steps[0].obs, steps[0].action, steps[0].extras))
        assert_same(row.next_obs, steps[-1].next_obs)
        assert row.terminated == terminated
        assert abs(row.reward - reward) < 1e-4
        assert abs(row.discount - (0 if terminated else self.gamma ** len(steps))) < 1e-6

    def check_pair(self, row, step_id):
        start, steps = self.held[step_id], self.ahead(step_id, row.offset)
        assert len(steps) == row.offset
        assert_same((row.obs, row.action), (start.obs, start.action))
        assert_same(row.next_obs, steps[-1].next_obs if steps else start.obs)

    def check_window(self, row, step_id, burn_in):
        start = self.held[step_id]
        live = {step.time: step for step in start.episode.steps if step.id in self.held}
        window = [live.get(start.time - burn_in + column) for column in range(len(row.mask))]
        assert row.mask.tolist() == [step is not None for step in window]
        assert_same(row.initial_extras, next(step for step in window if step).extras)
        for column, (before, step) in enumerate(zip([None, *window], [*window, None], strict=True)):
            obs = step.obs if step else before.next_obs if before else zeros_like(start.obs)
            assert_same(nested.take(row.obs, column), obs)
        for column, step in enumerate(window):
            payload = (step.action, step.extras) if step else zeros_like((start.action, start.extras))
            assert_same(nested.take((row.action, row.extras), column), payload)
            assert abs(row.reward[column] - (self.reward_of(step) if step else 0)) < 1e-4
            assert row.discount[column] == np.float32(self.gamma if step and not _ends_in_termination(step) else 0)

    def _admit(self, step):
        step.id, step.priority = self.issued, self.largest
        self.held[step.id] = step
        self.issued += 1

    def _on_step(self, step):
        self._admit(step)
        self.held.pop(step.id - self.capacity, None)

    def _on_end(self, episode):
        pass

    def _is_full(self, episode):
        return False


class PoolModel(RingModel):
    def __init__(self, recent_capacity, top_capacity, recent_fraction, rank_by, max_length):
        super().__init__(None)
        self.recent_capacity, self.top_capacity = recent_capacity, top_capacity
        self.recent_fraction, self.rank_by, self.max_length = recent_fraction, rank_by, max_length
        self.recent, self.top = [], []

    def chances(self, alpha):
        share = self.recent_fraction if self.top else 1.0
        return {
            step_id: chance * pool_share
            for pool, pool_share in ((self.top, 1 - share), (self.recent, share))
            for step_id, chance in _shares([step for episode in pool for step in episode.steps], alpha).items()
        }

    def _on_step(self, step):
        pass

    def _is_full(self, episode):
        return len(episode.steps) >= self.max_length

    def _on_end(self, episode):
        for step in episode.steps:
            self._admit(step)
        self.recent.append(episode)
        if len(self.recent) > self.recent_capacity:
            self.top.append(self.recent.pop(0))
        if len(self.top) > self.top_capacity:
            for step in self.top.pop(int(np.argmin([self._score(member) for member in self.top]))).steps:
                del self.held[step.id]

    def _score(self, episode):
        if self.rank_by == "return":
            return sum(step.reward for step in episode.steps)
        return round(float(np.mean([step.priority for step in episode.steps])), 9)


def _shares(steps, alpha):
    masses = [step.priority**alpha for step in steps]
    total = sum(masses)
    return {step.id: mass / total if total else 1 / len(steps) for step, mass in zip(steps, masses, strict=True)}


def _ends_in_termination(step):
    return step.episode.terminated and step is step.episode.steps[-1]
