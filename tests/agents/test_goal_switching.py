"""Which goals `contrastive` pursues while it explores."""

import numpy as np
import pytest
from gymnasium import spaces

from relive.agents import Contrastive
from relive.agents.common.remote_actor import ActorSpec, PolicyUpdate, RemoteActor

POINT = spaces.Box(0, 9, (1,), np.float32)
SPACE = spaces.Dict(achieved_goal=POINT, desired_goal=POINT)
STREAMS = np.arange(8)


def new_agent(steps):
    return Contrastive(SPACE, POINT, {"goal_switch_steps": steps, "hidden": [4], "learning_starts": 0}, seed=0)


def observations(goals):
    goals = np.float32(goals)[:, None]
    return {"achieved_goal": 0 * goals, "desired_goal": goals}


def watch_goals(policy):
    """Return a list that gains the goals [N] which the policy is shown at each step."""
    shown, step = [], policy.step

    def watched_step(obs, *rest):
        shown.append(obs["desired_goal"][:, 0].copy())
        return step(obs, *rest)

    policy.step = watched_step
    return shown


def test_goals_switch_at_the_given_rate_but_only_for_exploring():
    agent, obs = new_agent(10), observations(STREAMS)
    shown = watch_goals(agent.policy)
    for _ in range(500):
        agent.store_transition(obs, agent.select_action(obs), np.zeros(8), obs, STREAMS < 0, STREAMS < 0)
    # One switch in eight draws the same goal again.
    assert np.mean(np.diff(shown, axis=0) != 0) == pytest.approx(0.1 * 7 / 8, abs=0.015)
    assert set(np.array(shown)[:, 0]) == set(STREAMS)
    assert (agent.buffer.get(agent.buffer.ids()[-8:]).obs["desired_goal"][:, 0] == STREAMS).all()
    agent.select_action(obs, deterministic=True)
    assert (shown[-1] == STREAMS).all()


@pytest.mark.parametrize("is_cut", [False, True])
def test_an_episode_starts_with_the_goal_of_the_env(is_cut):
    agent, obs = new_agent(100), observations(STREAMS)
    shown = watch_goals(agent.policy)
    for _ in range(600):
        action = agent.select_action(obs)
    if is_cut:
        agent.end_episode(STREAMS[:4])
    else:
        agent.store_transition(obs, action, np.zeros(8), obs, STREAMS < 4, STREAMS < 0)
    agent.select_action(observations([9] * 8))
    assert (shown[-1] == 9).tolist() == [True] * 4 + [False] * 4


@pytest.mark.parametrize("steps", [None, 2])
def test_a_remote_actor_switches_if_its_learner_does(steps):
    agent = new_agent(steps)
    actor = RemoteActor(ActorSpec.of(agent), seed=0)
    actor.follow(PolicyUpdate.of(agent, 0, greedy=False))
    shown = watch_goals(actor.policy)
    for _ in range(5):
        actor.act(observations(STREAMS), STREAMS)
    assert (shown != STREAMS).any() == bool(steps)
