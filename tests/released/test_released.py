"""What each release stored still acts alike and resumes, and its games still get the same replies."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from relive import load_policy
from relive.core import nested
from tests.released.record import SERVER, STEPS, actions_of, exchange
from tests.remote.helpers import RawClient, serving
from tests.train.helpers import rows_of

RELEASES = Path(__file__).parents[1] / "fixtures" / "released"
ARCHIVES = sorted(RELEASES.glob("*/*.zip"))


@pytest.fixture(params=ARCHIVES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "stored")
    return tmp_path / "stored"


def assert_acts_as_recorded(folder):
    records = list(folder.glob("*.npz"))
    assert records
    for file in records:
        policy = load_policy(folder / "run", checkpoint=40, side=None if file.stem == "policy" else file.stem)
        arrays, example = np.load(file), policy.observation_space.sample()
        leaves = (arrays[name] for name, _ in nested.named_leaves(example, "obs"))
        stacked = nested.map_leaves(lambda _, leaves=leaves: next(leaves), example)
        observations = [nested.take(stacked, step) for step in range(STEPS)]
        np.testing.assert_allclose(actions_of(policy, observations), arrays["actions"], rtol=1e-4, atol=1e-5)


def test_a_stored_policy_acts_as_it_did(stored):
    assert_acts_as_recorded(stored)


@pytest.mark.filterwarnings("ignore:The checkpoint holds no buffer")
@pytest.mark.parametrize("by_command", [True, False], ids=["its-command", "bare"])
def test_a_stored_run_resumes(stored, by_command, relive):
    command = json.loads((stored / "command.json").read_text()) if by_command else ["train"]
    before = rows_of(stored / "run")
    assert "resumed at step 40" in relive(*command, "--run-dir", stored / "run", "--resume")
    *kept, last = rows_of(stored / "run")
    assert kept[: len(before)] == before
    assert last["env_steps"] >= 80
    assert last["updates"] > 0
    assert_acts_as_recorded(stored)
    old, new = (load_policy(stored / "run", checkpoint=each, side=_a_side(stored)) for each in (40, "last"))
    assert repr(new) == repr(old), "the resumed run has other networks"


def _a_side(folder):
    return next((file.stem for file in folder.glob("*.npz") if file.stem != "policy"), None)


@pytest.mark.parametrize("file", sorted(RELEASES.glob("*/exchange.json")), ids=lambda file: file.parent.name)
def test_a_recorded_game_gets_the_same_replies(file, tmp_path):
    with serving(tmp_path, **SERVER) as served, RawClient(served.port, hello=None) as client:
        for sent, reply in json.loads(file.read_text()):
            assert exchange(client, bytes.fromhex(sent)).hex() == reply
    rows = served.rows()
    assert (rows.action.tolist(), rows.obs.tolist()) == ([2, 1, 0], [[1, 0], [1, 1], [3, 0]])
