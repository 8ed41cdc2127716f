import csv
import shutil
from itertools import pairwise

import numpy as np
import pytest

from relive.runs.report.statistics import interquartile_mean, interval
from tests.league.helpers import league
from tests.report.helpers import Page
from tests.train.helpers import trainer

AWKWARD = '<script>alert("$\\frac$ 西瓜")</script>'


def test_the_interquartile_mean_ignores_outliers():
    values = np.array([1e9, 1, 2, 3, 4, -1e9, 0, 5])
    assert interquartile_mean(values) == 2.5
    low, high = interval(np.arange(20.0))
    assert 4 < low < 9.5 < high < 15


def test_a_report_groups_seeds_and_keeps_text_as_text(tmp_path, relive):
    short = {"train__total_timesteps": 300, "train__log_interval": 100}
    for seed in (0, 1):
        trainer(tmp_path / f"runs/a&b/{seed}", train__seed=seed, **short).train()
    trainer(tmp_path / "runs/other", agent__gamma=0.123, **short).train()
    shutil.copytree(tmp_path / "runs/a&b/1", tmp_path / "runs/repeat")
    config = tmp_path / "runs/other/config.yaml"
    config.write_text(config.read_text("utf-8").replace("name: debug", f"name: '{AWKWARD}'"), "utf-8")
    with (tmp_path / "runs/other/metrics.jsonl").open("a") as metrics:
        metrics.write('{"env_steps": 4')
    relive("report", "runs")
    page = Page(tmp_path / "runs/report.html")
    assert len(page.scripts) == 2
    assert [seeds for name, seeds in pairwise(page.texts) if name.startswith("debug: ")][:2] == ["2", "1"]
    assert page.texts[page.texts.index(f"{AWKWARD}: agent.gamma=0.123") + 1] == "1"
    assert "Replay health" in page.texts
    differences = page.texts[page.texts.index("Config differences") : page.texts.index("All settings")]
    assert [text for text in differences if text.startswith(("agent.", "train."))] == ["agent.gamma"]
    assert all(link.startswith("data:") for link in page.links)


def test_a_league_gets_its_ratings(tmp_path, relive):
    league(tmp_path / "run").train()
    relive("report", "run", "--output", "before.html")
    relive("tournament", "run", "--episodes", 2)
    relive("report", "run", "--output", "after.html")
    before, after = Page(tmp_path / "before.html"), Page(tmp_path / "after.html")
    assert "League: run" in before.texts
    assert len(after.links) == len(before.links) + 2


def test_several_seeds_are_summarised_and_resumed(tmp_path, relive):
    out = relive("train", "debug", "--seeds", 3, 4, "--run-dir", "=all", "--set", "train.total_timesteps=100")
    assert "Interquartile mean" in out
    with (tmp_path / "=all/seeds.csv").open(encoding="utf-8-sig") as file:
        assert [(row["seed"], row["run"]) for row in csv.DictReader(file)] == [(s, f"'=all/seed-{s}") for s in "34"]
    out = relive("train", "--seeds", 3, 5, "--run-dir", "=all", "--resume")
    assert out.count("finished already") == 1
    assert (tmp_path / "=all/seed-5/metrics.jsonl").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("report", "nowhere"), "no run at"),
        (("report", "."), "holds no run"),
        (("train", "debug", "--seeds", 1, 1), "distinct"),
    ],
)
def test_refusals(relive, arguments, cause):
    assert cause in relive(*arguments, status=2)
