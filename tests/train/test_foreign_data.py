"""Offline data as other libraries write it."""

import io
import sys
import zipfile

import h5py
import numpy as np
import pytest

from relive.core import InputError, memory
from relive.replay import RecentTopReplayBuffer, ReplayBuffer
from relive.replay.storage.episode_table import table_of
from relive.replay.storage.export import episodes_of
from relive.train.sources.data_sets import read_data_set
from tests.train.test_offline import ACTIONS, CUES, TRANSITIONS, offline

DISCRETE, BOX = {"type": "discrete", "n": 2}, {"type": "box", "shape": [1], "low": -1, "high": 1}
EXPECTED = [([0, 1, 2], [7, 8], [1, 2], True), ([5, 6], [9], [3], False)]


def write(path, arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


def listed(episodes):
    return [(*(np.ravel(part).tolist() for part in each[:3]), each.terminated) for each in episodes]


def read(path, info_keys=()):
    return read_data_set(str(path), info_keys)[0]


@pytest.mark.parametrize("suffix", ["hdf5", "npz"])
def test_d4rl_files_are_read_and_unused_arrays_are_named(suffix, tmp_path):
    arrays = {
        "observations": [0, 1, 5, 6],
        "actions": [7, 8, 9, 0],
        "rewards": [1, 2, 3, 4],
        "terminals": [0, 1, 0, 0],
        "timeouts": [0, 0, 0, 1],
        "infos/qpos": [10, 11, 12, 13],
        "infos/qvel": [0, 0, 0, 0],
        "metadata/algorithm": "SAC",
    }
    with pytest.warns(UserWarning, match=r"not used: infos/\*, metadata/\*"):
        table = read(write(tmp_path / f"d.{suffix}", arrays), ("qpos",))
    assert listed(table) == [([0, 1, 1], [7, 8], [1, 2], True), EXPECTED[1]]
    assert table.extras["qpos"].tolist() == [10, 11, 12]


LAYOUTS = {
    "sb3": {
        "observations": [[0], [1], [5]],
        "next_observations": [[1], [2], [6]],
        "actions": [[[7]], [[8]], [[9]]],
        "rewards": [[1], [2], [3]],
        "dones": [[0], [1], [1]],
        "timeouts": [[0], [0], [1]],
    },
    "imitation transitions": {
        "obs": [0, 1, 5],
        "next_obs": [1, 2, 6],
        "acts": [7, 8, 9],
        "rews": [1, 2, 3],
        "dones": [0, 1, 0],
    },
    "imitation trajectories": {
        "obs": [0, 1, 2, 5, 6],
        "acts": [7, 8, 9],
        "rews": [1, 2, 3],
        "terminal": [1, 0],
        "indices": [2],
    },
    "groups": {
        "episode_2/observations": [0, 1, 2],
        "episode_2/actions": [7, 8],
        "episode_2/rewards": [1, 2],
        "episode_2/terminations": [0, 1],
        "episode_10/observations": [5, 6],
        "episode_10/actions": [9],
        "episode_10/rewards": [3],
        "episode_10/terminations": [0],
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_episodes(layout, tmp_path):
    assert listed(read(write(tmp_path / "d.h5", LAYOUTS[layout]))) == EXPECTED


@pytest.mark.parametrize(
    "arrays",
    [
        {"obs": [0, 1, 5, 6], "actions": [7, 8, 9, 0], "dones": [0, 1, 0, 0]},
        {"observations": [0, 1, 5, 6], "actions": [7, 8, 9, 0], "terminals": [0, 1, 0, 0]}
        | {"episode_terminals": [0, 1, 0, 1]},
        {"num_episodes": 2, "observations_0": [0, 1], "actions_0": [7, 8], "terminated_0": True}
        | {"observations_1": [5, 6], "actions_1": [9, 0], "terminated_1": False},
    ],
)
def test_flags_of_steps_in_files_without_final_observations(arrays, tmp_path):
    found = listed(read(write(tmp_path / "d.h5", arrays)))
    assert found == [([0, 1, 1], [7, 8], [0, 0], True), ([5, 6], [9], [0], False)]


def test_the_envs_of_an_sb3_buffer_are_kept_apart(tmp_path):
    obs = np.array([[0, 5], [1, 6]])
    arrays = {"observations": obs, "next_observations": obs + 1, "actions": obs[..., None], "dones": 0 * obs}
    assert [each.states.tolist() for each in read(write(tmp_path / "d.npz", arrays))] == [[0, 1, 2], [5, 6, 7]]


def test_hdf5_without_h5py_says_what_to_install(tmp_path, monkeypatch):
    path = write(tmp_path / "d.hdf5", TRANSITIONS)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match="pip install"):
        read(path)


@pytest.mark.parametrize(
    ("actions", "spaces"), [(ACTIONS[:, None], {"action": DISCRETE}), (ACTIONS[:, None].astype(float), {})]
)
def test_choices_may_be_a_column_or_whole_floats(actions, spaces, tmp_path):
    path = write(tmp_path / "d.npz", TRANSITIONS | {"actions": actions})
    buffer = offline(tmp_path, path, offline__spaces=spaces, offline__holdout=0).agent.buffer
    stored = buffer.get(buffer.ids()).action
    assert (stored.dtype.kind, stored.tolist()) == ("i", ACTIONS.tolist())


def test_actions_a_little_beyond_the_bounds_are_clipped_and_counted(tmp_path):
    actions = np.zeros((200, 1))
    actions[:3, 0] = 1.02, -1.1, 1
    path = write(tmp_path / "d.npz", TRANSITIONS | {"actions": actions})
    with pytest.warns(UserWarning, match="2 of 200 actions.*clipped"):
        buffer = offline(tmp_path, path, "sac", offline__spaces={"action": BOX}, offline__holdout=0).agent.buffer
    assert buffer.get(buffer.ids()[:3]).action.ravel().tolist() == [1, -1, 1]


@pytest.mark.parametrize(
    ("change", "spaces", "message"),
    [
        ({"actions": ACTIONS / 2}, {"action": DISCRETE}, r"actions: 0.5 in row 2 lies outside .*Discrete\(2\)"),
        ({"actions": ACTIONS * 7}, {"action": DISCRETE}, "actions: 7 in row 2"),
        ({"obs": ACTIONS * 7, "next_obs": ACTIONS}, {"observation": DISCRETE}, "obs: 7 in row 2"),
        ({"obs": ACTIONS / 2, "next_obs": ACTIONS}, {"observation": DISCRETE}, "obs: 0.5 in row 2"),
        ({"actions": 2 * CUES}, {"action": BOX}, "actions: -2.0 in row 0 lies far outside"),
    ],
)
def test_a_value_outside_its_space_is_refused_by_name(change, spaces, message, tmp_path):
    with pytest.raises(InputError, match=message):
        offline(tmp_path, write(tmp_path / "d.npz", TRANSITIONS | change), offline__spaces=spaces)


@pytest.mark.parametrize("shape", [(10**12, 4), (10**12, 0)])
def test_a_claim_of_too_many_rows_is_refused_from_the_header(shape, tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive, h5py.File(tmp_path / "d.hdf5", "w") as file:
        for name in ("obs", "actions"):
            archive.writestr(f"{name}.npy", header.getvalue())
            file.create_dataset(name, shape, "f4", chunks=True)
    for name in ("d.npz", "d.hdf5"):
        with pytest.raises(InputError, match=r"1,000,000,000,000 rows.*GiB"):
            read(tmp_path / name)


def test_a_folder_that_expands_past_memory_is_refused_before_any_of_it_is_read(tmp_path, monkeypatch):
    for name in "abc":
        np.savez_compressed(tmp_path / name, obs=np.zeros((100, 1000)), actions=np.zeros(100))
    monkeypatch.setattr(memory, "memory_limit", lambda: 4 * 10**6)
    monkeypatch.delattr(np.lib.format, "read_array")
    with pytest.raises(InputError, match="would need"):
        read(tmp_path)


def test_short_episodes_reach_the_buffer_with_no_call_for_each(tmp_path):
    def calls(count):
        arrays = {key: np.resize(value, (count, *value.shape[1:])) for key, value in TRANSITIONS.items()}
        path, events = write(tmp_path / f"{count}.npz", arrays), []
        sys.setprofile(lambda *_: events.append(None))
        try:
            run = offline(tmp_path / str(count), path, agent__normalize_observations=True)
        finally:
            sys.setprofile(None)
        assert len(run.agent.buffer) == 0.9 * count
        return len(events)

    calls(100)
    assert calls(20_200) - calls(200) < 10_000


@pytest.mark.parametrize("make", [lambda: ReplayBuffer(25), lambda: RecentTopReplayBuffer(3, 2)])
def test_a_table_holds_and_adds_what_single_episodes_would(make):
    buffer, copy, rng = make(), ReplayBuffer(99), np.random.default_rng(0)
    for step in range(30):
        obs = np.array([step, 100 + step])
        buffer.add(obs, obs % 3, obs / 2, obs + 1, rng.random(2) < 0.2, rng.random(2) < 0.1)
    table = table_of(buffer)
    table.add_to(copy)
    assert listed(table) == listed(episodes_of(buffer)) == listed(episodes_of(copy))


def test_text_in_observations_is_left_out_with_a_note(tmp_path):
    arrays = {"observations/x": [0, 1], "observations/mission": ["go", "go"], "actions": [0, 1]}
    with pytest.warns(UserWarning, match="not used: observations/mission"):
        assert list(read(write(tmp_path / "d.npz", arrays)).states) == ["x"]
