"""Drives a buffer and its slow twin with the same steps, and compares everything that can be read."""

import itertools
from dataclasses import fields
from types import SimpleNamespace

import numpy as np

from relive.core import nested
from relive.replay import get_buffer_class, load
from tests.replay.model import PoolModel, RingModel, assert_same

BURN_IN, LENGTH, ALPHA, BETA, EPS = 2, 3, 0.7, 0.6, 0.0
_WINDOWS = {"length": LENGTH, "burn_in": BURN_IN, "alpha": ALPHA, "eps": EPS}
_POOLS = _WINDOWS | {"recent_capacity": 2, "top_capacity": 3, "recent_fraction": 0.3, "max_episode_length": 7}


def distance_reward(achieved, desired, extras):
    return -np.abs(achieved - desired).sum(-1) % 5 + extras["state"][..., 0] % 2


BUFFERS = {
    "uniform": ("ReplayBuffer", {}),
    "prioritized": ("PrioritizedReplayBuffer", {"alpha": ALPHA, "eps": EPS}),
    "ranked": ("PrioritizedReplayBuffer", {"alpha": ALPHA, "eps": EPS, "rank_based": True}),
    "sequence": ("SequenceReplayBuffer", _WINDOWS),
    "recent-top": ("RecentTopReplayBuffer", _POOLS | {"rank_by": "priority"}),
    "recent-top-return": ("RecentTopReplayBuffer", _POOLS | {"rank_by": "return"}),
    "episodic": ("EpisodicReplayBuffer", {}),
    "hindsight": ("HindsightReplayBuffer", {"alpha": ALPHA, "eps": EPS, "compute_reward": distance_reward}),
}
OBSERVATIONS = ("flat", "dict", "stacked", "stacked-last")
ACTIONS = ("discrete", "hybrid")


def rows_of(batch):
    columns = {field.name: getattr(batch, field.name) for field in fields(batch)}
    return [SimpleNamespace(**nested.take(columns, row)) for row in range(len(batch.ids))]


class Rig:
    def __init__(self, kind, obs_kind, action_kind, capacity, directory=None):
        self.kind, self.obs_kind, self.action_kind, self.directory = kind, obs_kind, action_kind, directory
        name, options = BUFFERS[kind]
        options = options | {"seed": 0, "gamma": 0.5, "directory": directory}
        if obs_kind.startswith("stacked"):
            options["frame_stack"] = {"observation": 3} if kind == "hindsight" else 3
            options["frame_axis"] = -1 if obs_kind == "stacked-last" else 0
        if name == "RecentTopReplayBuffer":
            self.buffer = get_buffer_class(name)(**options)
            self.model = PoolModel(2, 3, 0.3, options["rank_by"], 7)
        else:
            self.buffer, self.model = get_buffer_class(name)(capacity, **options), RingModel(capacity)
        self._stamps = itertools.count(1)
        self._stacks = {}

    def add(self, events):
        """Take one event for each stream: go, terminate, truncate, both, jump (a cut) or glitch (no shift)."""
        rows = []
        for stream, event in events.items():
            stack = self._new_stack() if event == "jump" or stream not in self._stacks else self._stacks[stream]
            self._stacks[stream] = self._new_stack() if event == "glitch" else (*stack[1:], next(self._stamps))
            flags = event in ("terminate", "both"), event in ("truncate", "both")
            rows.append((*self._step(stack, self._stacks[stream], *flags), np.float32(stack[-1] % 3)))
            self.model.add_step(stream, *rows[-1])
            if any(flags) and stack[-1] % 2:  # Otherwise the next episode starts where this one ended.
                del self._stacks[stream]
        *step, extras, bonus = nested.stack(rows)
        self.buffer.add(*step, env_ids=list(events), extras=extras, bonus=bonus)

    def add_episode(self, length, terminated):
        stacks = [self._new_stack()]
        for _ in range(length):
            stacks.append((*stacks[-1][1:], next(self._stamps)))
        ends = [(terminated and time == length - 1, time == length - 1) for time in range(length)]
        rows = [self._step(*pair, *end) for pair, end in zip(itertools.pairwise(stacks), ends, strict=True)]
        for row in rows:
            self.model.add_step("whole", *row)
        obs, actions, rewards, next_obs, _, _, extras = map(list, zip(*rows, strict=True))
        self.buffer.add_episode([*obs, next_obs[-1]], actions, rewards, extras, terminated=terminated)

    def end_episode(self, streams):
        self.buffer.end_episode(streams)
        self.model.end_episode(streams)

    def update(self, ids, errors):
        self.buffer.update_priorities(ids, errors)
        if hasattr(self.buffer, "alpha"):
            self.model.update_priorities(ids, errors, EPS)

    def set(self, name, value):
        if hasattr(self.buffer, name):
            setattr(self.buffer, name, value)
            setattr(self.model, name, value)

    def reload(self, path):
        """Go on with a loaded copy, which must draw just what the original does."""
        original = self.buffer
        original.save(path)
        self.buffer = load(path, directory=self.directory, compute_reward=distance_reward)
        if len(original):
            assert_same(*(vars(rows_of(self._sample(buffer, 9))[-1]) for buffer in (self.buffer, original)))
            assert_same(*(self._sample(buffer, 100).ids for buffer in (self.buffer, original)))

    def check(self):
        buffer, model = self.buffer, self.model
        ids = list(model.held)
        assert buffer.ids().tolist() == ids
        assert len(buffer) == len(ids)
        assert buffer.priorities(ids).tolist() == [step.priority for step in model.held.values()]
        if ids:
            self._check_batch(buffer.get(ids, 0.9, 0) if self.kind == "episodic" else buffer.get(ids, BETA))
            self._check_batch(self._sample(buffer, 4), drawn=True)

    def _sample(self, buffer, count):
        return buffer.sample(count, 0.8) if self.kind == "episodic" else buffer.sample(count, BETA)

    def _check_batch(self, batch, drawn=False):
        for row in rows_of(batch):
            if self.kind == "episodic":
                self.model.check_pair(row, row.ids)
            elif self.kind == "hindsight":
                self._check_relabelled(row)
            elif hasattr(batch, "mask"):
                self.model.check_window(row, row.ids, BURN_IN)
            else:
                self.model.check_transition(row, row.ids)
        if self.kind not in ("episodic", "ranked"):
            by_id = self.model.chances(getattr(self.buffer, "alpha", 0))
            chances = np.array([by_id[step_id] for step_id in batch.ids])
            assert chances.all() or not drawn
            possible = chances[chances > 0]
            if len(possible):
                np.testing.assert_allclose(batch.weight[chances > 0], (possible.min() / possible) ** BETA, 1e-5)

    def _check_relabelled(self, row):
        model, goal = self.model, row.obs["desired_goal"]
        steps = model.ahead(row.ids, model.n_step)
        if goal[0] > 0:  # Only achieved goals are positive.
            assert goal.tolist() in [step.next_obs["achieved_goal"].tolist() for step in model.ahead(row.ids, 10**6)]
            assert_same(row.next_obs["desired_goal"], goal)
            for age, step in enumerate(steps):
                reward = distance_reward(step.next_obs["achieved_goal"], goal, step.extras)
                row.reward += model.gamma**age * (model.reward_of(step) - model.reward_of(step, reward))
            row.obs["desired_goal"] = steps[0].obs["desired_goal"]
            row.next_obs["desired_goal"] = steps[-1].next_obs["desired_goal"]
        model.check_transition(row, row.ids)

    def _new_stack(self):
        """Padded in turn with the first frame, with zeros and with unrelated frames."""
        stamp = next(self._stamps)
        return [(stamp, stamp, stamp), (0, 0, stamp), (stamp + 7, stamp + 3, stamp)][stamp % 3]

    def _step(self, stack, next_stack, terminated, truncated):
        stamp = next_stack[-1]
        action = np.int64(stamp)
        if self.action_kind == "hybrid":
            action = (np.int8(stamp % 5), {"spin": np.float32([stamp, -stamp, 0.5])})
        extras = {"state": np.float32([stamp, 7])}
        return (
            self._obs(stack),
            action,
            np.float32(stamp % 7 - 3),
            self._obs(next_stack),
            terminated,
            truncated,
            extras,
        )

    def _obs(self, stack):
        stamp = stack[-1]
        if self.obs_kind == "flat":
            obs = np.arange(9, dtype=np.float32) + stamp
        elif self.obs_kind == "dict":
            obs = {
                "bits": np.array([stamp % 2, 1, 0], bool),
                "pair": (np.float64(stamp), np.full((2, 8), stamp, np.int16)),
            }
        else:
            frames = [np.arange(10).reshape(2, 5) * (frame > 0) + [[frame % 256], [frame // 256]] for frame in stack]
            obs = np.stack(frames, -1 if self.obs_kind == "stacked-last" else 0).astype(np.uint8)
        if self.kind != "hindsight":
            return obs
        return {"observation": obs, "achieved_goal": np.float32([stamp, 1]), "desired_goal": np.float32([-stamp, 1])}
