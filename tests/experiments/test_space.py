"""Search spaces, and which settings mattered."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from relive import InputError, load_config
from relive.agents import POLICY_REGISTRY
from relive.config.tuning import TuneConfig
from relive.experiments.tuning.dimensions import Choice, Range
from relive.experiments.tuning.importance import importances
from relive.experiments.tuning.space import overrides_for, space_for

AGENTS = [name for name, cls in POLICY_REGISTRY.items() if cls.__module__.startswith("relive.")]


def space_of(overrides=None, keeps_network=False, **settings):
    return space_for(load_config("debug", overrides), TuneConfig(**settings), keeps_network=keeps_network)


@pytest.mark.parametrize("name", AGENTS)
def test_every_key_of_an_agents_own_space_applies_to_its_defaults(name):
    config = load_config({"agent": {"name": name}})
    assert space_for(config, TuneConfig(), keeps_network=False).keys() == config.agent.search_space.keys()


def test_an_agents_space_takes_in_a_near_value_and_passes_over_what_does_not_apply():
    space = space_of({"agent.hidden": [512], "agent.learning_rate": 0.02, "agent.epsilon": 0.1}, fixed="agent.gamma")
    assert [512] in space["agent.hidden"].values
    assert space["agent.learning_rate"] == Range(1e-4, 0.02, True)
    assert space.keys().isdisjoint(["agent.epsilon.steps", "agent.gamma"])
    far = space_of({"agent.hidden": [2], "agent.learning_rate": 1e-7})
    assert ([2] in far["agent.hidden"].values, far["agent.learning_rate"].low) == (False, 1e-4)
    assert "agent.hidden" not in space_of(keeps_network=True)


def test_a_configs_own_space_replaces_the_agents_unless_it_asks_for_both():
    own = {
        "Agent": {"gamma": {"low": 0, "high": 1}, "batch_size": {"low": 1e1, "high": 1e2}},
        "agent.double": [True, False],
    }
    wanted = {"agent.gamma": Range(0.0, 1.0, False), "agent.batch_size": Range(10, 100, False)}
    assert repr(space_of(space=own)) == repr(wanted | {"agent.double": Choice([True, False])})
    assert space_of(space=own, with_agent_space=True).keys() == {*space_of(), "agent.double"}


def test_a_range_of_an_envs_argument_is_whole_only_if_the_argument_is():
    kwargs = {"env.kwargs": {"wind": 0.5, "walls": 1}, "train.eval_kwargs": {"wind": 0.5, "walls": 1}}
    space = space_of(kwargs, space={f"env.kwargs.{key}": {"low": 0, "high": 2} for key in ("wind", "walls")})
    assert list(map(str, space.values())) == ["0 to 2", "whole numbers from 0 to 2"]


def test_a_searched_schedule_keeps_its_shape():
    sections = load_config("debug", {"agent.learning_rate": {"start": 0.01, "end": 0.001, "steps": 77}}).plain()
    rate = load_config(sections, overrides_for({"agent.learning_rate": 0.5}, sections)).agent.learning_rate
    assert (rate.start, rate.end, rate.steps) == (0.5, 0.05, 77)


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ({"agent.gamma": 0.9}, "a list of values"),
        ({"agent.gamma": []}, "from 1 to 200"),
        ({"agent.gamma": list(range(10**5))}, "from 1 to 200"),
        ({"agent.gamma": {"min": 0, "max": 1}}, "a range has no"),
        ({"agent.gamma": {"low": 1, "high": 0}}, "low below high"),
        ({"agent.gamma": {"low": 0, "high": 1, "log": True}}, "above 0"),
        ({"agent.gamma": {"low": 0.5, "high": 2}}, "agent.gamma"),
        ({"agent.gama": [0.5]}, "gamma"),
        ({"agent.weight_decay": {"factor": 2}}, "low and high instead"),
        ({"agent.name": ["ppo"]}, "one agent"),
        ({"train.seed": [1, 2]}, "luck"),
        ({"train.eval_kwargs.level": [1, 2]}, "scored alike"),
    ],
)
def test_a_faulty_space_is_refused_by_its_key(space, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        space_of(space=space)
    assert str(refusal.value).startswith(f"tune.space.{next(iter(space))}: ")


@given(st.floats(1e-8, 1e4), st.floats(1.0001, 1e4), st.floats(0, 1), st.booleans())
def test_a_rounded_value_stays_in_its_range_and_near_its_draw(low, factor, place, log):
    high = low * factor
    drawn = min(low + place * (high - low), high)
    value = Range(low, high, log).value_of(drawn)
    assert low <= value <= high
    assert abs(value - drawn) <= 0.01 * (min(drawn, high - low) if log else high - low)


def test_the_keys_that_decide_the_score_are_the_ones_that_mattered():
    rng = np.random.default_rng(0)
    space = {"rate": Range(1e-4, 1e-2, True), "kind": Choice(["a", "b", "c"]), "idle": Range(0.0, 1.0, False)}
    draws = [{"rate": 10 ** rng.uniform(-4, -2), "kind": rng.integers(3), "idle": rng.random()} for _ in range(40)]
    scores = [-3 * (np.log10(each["rate"]) + 3) ** 2 + (each["kind"] == 1) + 0.3 * rng.normal() for each in draws]
    found = importances(space, draws, rankdata(scores))
    assert [(each.key, each.is_clear) for each in found] == [("rate", True), ("kind", True), ("idle", False)]
    assert [each.is_clear for each in importances(space, draws[:8], rankdata(scores[:8]))] == [False] * 3
    assert importances(space, [], np.zeros(0)) == importances(space, draws, np.ones(40)) == []
