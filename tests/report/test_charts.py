import json
import math

import numpy as np
import pytest

from relive import InputError
from relive.runs.report import curves, write_report
from relive.runs.report.runs import read_runs
from tests.report.helpers import Page, numbers, write_run


def test_every_metric_gets_a_chart(tmp_path):
    own = {f"mine/deep/{number}": number for number in range(30)}
    rows = [{"env_steps": 1, "loss": 1.0, "text": "no number", **own}, {"env_steps": 2, "info/rare": 7, "loss": None}]
    write_run(tmp_path / "run", rows)
    charts = Page(write_report([tmp_path])).charts
    assert charts.keys() == {"loss", "info/rare", *own}
    [rare] = charts["info/rare"]
    assert (numbers(rare["x"]).tolist(), numbers(rare["y"]).tolist(), rare["mode"]) == ([2], [7], "lines+markers")


def test_rows_of_several_kinds_keep_their_order(tmp_path):
    rows = [{"env_steps": step, "a": step} | ({"b": -step} if step % 3 == 0 else {}) for step in range(10)]
    write_run(tmp_path / "run", rows)
    [run] = read_runs([tmp_path])
    assert run.rows == rows
    assert run.curve("b", "a").tolist() == [[0, -3, -6, -9], [0, 3, 6, 9]]


@pytest.mark.filterwarnings("error")
def test_values_that_are_not_finite_are_counted_and_spoil_no_score(tmp_path):
    for seed in (0, 1):
        values = enumerate([1e308, -1e308, 5.0, math.nan, math.inf, 10**400])
        write_run(tmp_path / str(seed), [{"env_steps": step, "mean_return": x} for step, x in values], seed)
    page = Page(write_report([tmp_path]))
    assert page.says("not drawn: 6, the first at 3 steps of 0.")
    assert page.rows[1][-2:] == ["5.00 (5.00 to 5.00)", "training return at 2 steps"]
    assert numbers(page.charts["Training return"][0]["y"]).tolist() == [1e308, -1e308, 5]


def test_a_long_run_is_thinned_without_losing_its_spikes(tmp_path, monkeypatch):
    monkeypatch.setattr(curves, "_POINTS_ON_A_PAGE", 200)
    losses = np.random.default_rng(0).random(5_003)
    losses[[1_234, 5_001]] = 99, -99
    write_run(tmp_path / "run", [{"env_steps": 10**9 + step, "loss": loss} for step, loss in enumerate(losses)])
    [line] = Page(write_report([tmp_path])).charts["loss"]
    points = dict(zip(numbers(line["x"]) - 10**9, numbers(line["y"]), strict=True))
    assert 50 < len(points) <= 100
    assert (min(points), points[1_234], points[5_001], max(points)) == (0, 99, -99, 5_002)


def test_a_long_league_shares_the_cells_of_its_heat_map(tmp_path):
    write_run(tmp_path / "run", 0)
    results = {"random": [3, 2, 0], "0000": [1, 0, 1], "0001": [2, 0, 0]}
    history = [{"env_steps": step, "elo": {"": step}, "results": results if step else {}} for step in range(600)]
    (tmp_path / "run/league.json").write_text(json.dumps({"snapshots": history}))
    [cells] = Page(write_report([tmp_path])).charts["Win rates in training games"]
    assert (cells["x"], cells["y"][-1], cells["z"]) == (["0000–0009", "random"], "0590–0599", [[0.75, 0.8]] * 60)
    (tmp_path / "run/league.json").write_text('{"snapshots": [3]}')
    with pytest.raises(InputError, match="damaged"):
        write_report([tmp_path])
