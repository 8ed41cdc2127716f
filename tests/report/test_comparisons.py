import numpy as np
import pytest
from scipy import stats

from relive.runs.folder import RunFolder
from relive.runs.report import write_report
from relive.runs.report.groups import group_by_config
from relive.runs.report.runs import read_runs, record_fresh_score
from relive.runs.report.statistics import interquartile_mean, interval, probability_of_improvement
from tests.report.helpers import Page, write_run


def write_group(folder, scores, **sections):
    for seed, score in enumerate(scores):
        write_run(folder / str(seed), score, seed, name=folder.name, **sections)


def evaluations(returns, **more):
    return [{"env_steps": step, "eval/mean_return": value, **more} for step, value in returns.items()]


def compared(folder):
    """Return the page, and the rows of its table of pairs."""
    page = Page(write_report([folder]))
    return page, [row for row in page.rows if {"A is better", "B is better", "may be luck", "not compared"} & set(row)]


def test_the_estimate_is_the_mann_whitney_share():
    first, second = np.array([1.0, 2, 2, 5, 7]), np.array([2.0, 0, 6])
    assert probability_of_improvement(first, second).estimate == stats.mannwhitneyu(first, second).statistic / 15


@pytest.mark.parametrize("seeds", [2, 3, 5, 20])
@pytest.mark.parametrize("truth", [0.5, 0.75, 0.95])
def test_the_interval_covers_the_truth_even_with_few_seeds(seeds, truth):
    firsts, seconds = np.random.default_rng(0).normal(size=(2, 300, seeds))
    results = map(probability_of_improvement, firsts + np.sqrt(2) * stats.norm.ppf(truth), seconds)
    assert np.mean([low <= truth <= high for _, low, high in results]) >= 0.93


def test_the_quick_bootstrap_agrees_with_the_plain_one():
    rng = np.random.default_rng(1)
    values = rng.exponential(size=(9, 3))
    means = interquartile_mean(values[rng.integers(9, size=(9, 20_000))])
    np.testing.assert_allclose(interval(values), np.percentile(means, [2.5, 97.5], axis=0), rtol=0.15)


@pytest.mark.parametrize(("seeds", "verdict"), [(3, "may be luck"), (4, "A is better")])
def test_a_clean_sweep_needs_enough_seeds(tmp_path, seeds, verdict):
    write_group(tmp_path / "poor", range(seeds))
    write_group(tmp_path / "good", range(10, 10 + seeds))
    _, [row] = compared(tmp_path)
    assert (*row[:3], row[4]) == ("good", "poor", "100%", verdict)


def test_lone_seeds_and_other_tasks_are_not_compared(tmp_path):
    write_group(tmp_path / "usual", [1, 2])
    write_group(tmp_path / "alone", [3])
    write_group(tmp_path / "other", [3, 4], env={"id": "Other-v0"})
    write_group(tmp_path / "easy", [3, 4], env={"id": "Game-v0", "kwargs": {"size": 2}})
    page, rows = compared(tmp_path)
    assert not rows
    assert page.says("a group of one seed (1 of the 4 here)")
    assert page.says("differ in env.id, env.kwargs.size are not compared")


@pytest.mark.parametrize(("budget", "estimate"), [({}, "0%"), ({"max_seconds": 60}, "100%")])
def test_an_unfinished_group_is_met_at_its_step_by_the_same_kind_of_score(tmp_path, budget, estimate):
    write_group(tmp_path / "done", [evaluations({10: 1, 20: 9})] * 2, train=budget)
    write_group(tmp_path / "running", [evaluations({10: 2})] * 2, train=budget)
    for seed in "01":
        record_fresh_score(RunFolder(tmp_path / "done" / seed), {"mean_return": 50, "episodes": 5})
    _, [row] = compared(tmp_path)
    assert (row[0], row[2]) == ("done", estimate)
    assert row[-1].endswith("evaluation return at 10 steps")


def test_an_evaluation_that_ran_out_of_time_is_no_score(tmp_path):
    write_run(tmp_path / "run", evaluations({10: 9}) + evaluations({20: 1}, **{"eval/out_of_time": 1}))
    assert Page(write_report([tmp_path])).rows[1][-2:] == ["9.00", "evaluation return at 10 steps"]


@pytest.mark.parametrize(("stage", "verdict"), [(1, "not compared"), (2, "may be luck")])
def test_a_curriculum_is_compared_only_in_its_last_stage(tmp_path, stage, verdict):
    stages = [{"kwargs": {"size": 2}, "until_return": 5}]
    write_group(tmp_path / "staged", [evaluations({100: 3}, **{"curriculum/stage": stage})] * 2, curriculum=stages)
    write_group(tmp_path / "plain", [1, 2])
    _, [row] = compared(tmp_path)
    assert verdict in row


@pytest.mark.parametrize(
    ("agents", "labels"),
    [
        ([{"rate": 1}], ["test"]),
        ([{"rate": 1, "size": 8}, {"rate": 0.5, "size": 8}], ["agent.rate=1", "agent.rate=0.5"]),
        ([{"rate": 1}, {"rate": 1}], ["test (0)", "test (1)"]),
        (
            [{"rate": 1}, {"rate": {"end": 0}}, {}],
            ["agent.rate=1", "agent.rate.end=0", "agent.rate=null, agent.rate.end=null"],
        ),
        (
            [{"name": "ppo", "clip": 1}, {"name": "dqn", "tau": 1}, {"name": "dqn", "tau": 2}],
            ["agent.name=ppo", "agent.name=dqn, agent.tau=1", "agent.name=dqn, agent.tau=2"],
        ),
        (
            [dict.fromkeys("abcde", 0), dict.fromkeys("abcde", 1), dict.fromkeys("abcd", 1) | {"e": 2}],
            [
                "agent.a=0, agent.b=0, agent.c=0 and 2 more",
                "agent.a=1, agent.b=1, agent.c=1, agent.e=1 and 1 more",
                "agent.a=1, agent.b=1, agent.c=1, agent.e=2 and 1 more",
            ],
        ),
    ],
)
def test_labels_are_the_keys_that_differ(tmp_path, agents, labels):
    for number, agent in enumerate(agents):
        write_run(tmp_path / str(number), 0, agent=agent)
    assert list(group_by_config(read_runs([tmp_path]))) == labels
