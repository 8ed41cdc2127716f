import warnings

import pytest

from tests.checks.faulty import OutsideSpace
from tests.train.helpers import rows_of, trainer, untimed


def test_a_run_warns_once_and_is_not_disturbed(tmp_path, monkeypatch):
    with pytest.warns(UserWarning, match="relive check") as caught:
        trainer(tmp_path / "watched", env=OutsideSpace).train()
    assert sum("reached 240" in str(warning.message) for warning in caught) == 1

    monkeypatch.setattr("relive.train.feed.EnvWatch", lambda *_: None)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*relive check")
        trainer(tmp_path / "unwatched", env=OutsideSpace).train()
    assert untimed(rows_of(tmp_path / "watched")) == untimed(rows_of(tmp_path / "unwatched"))


def test_verify_points_to_check(relive):
    assert "`relive check`" in relive("verify", "debug")
