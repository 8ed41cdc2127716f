"""Every buffer with every kind of data, place and history. docs/replay.md shows this matrix."""

import numpy as np
import pytest

from tests.replay.rig import ACTIONS, BUFFERS, OBSERVATIONS, Rig


@pytest.mark.parametrize("history", ["fresh", "reloaded"])
@pytest.mark.parametrize("place", ["ram", "disk"])
@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("obs", OBSERVATIONS)
@pytest.mark.parametrize("kind", BUFFERS)
def test_every_combination_matches_the_list_model(kind, obs, action, place, history, tmp_path):
    rig = Rig(kind, obs, action, capacity=23, directory=tmp_path / "columns" if place == "disk" else None)
    rig.set("n_step", 3)
    rng = np.random.default_rng(0)
    events = ["go"] * 14 + ["terminate", "truncate", "jump", "glitch"]
    for turn in range(1, 41):
        rig.add({int(stream): rng.choice(events) for stream in rng.permutation(3)[: rng.integers(1, 4)]})
        if turn % 10 == 0:
            rig.update(rng.integers(rig.model.issued, size=9).tolist(), rng.normal(size=9).tolist())
        if turn == 25:
            rig.add_episode(4, terminated=True)
            if history == "reloaded":
                rig.reload(tmp_path / "snapshot")
        if turn in (25, 40):
            rig.check()
    assert rig.buffer.added > 3 * 23
    assert any(tmp_path.glob("columns/*")) == (place == "disk")
