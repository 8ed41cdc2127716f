import copy
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest

from relive.replay import HindsightReplayBuffer, PrioritizedReplayBuffer, ReplayBuffer, SnapshotError, load
from relive.replay.snapshots.file import MAGIC, VERSION, Writer
from tests.replay.helpers import everything, walk
from tests.replay.rig import BUFFERS, Rig, distance_reward

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def saved(tmp_path):
    buffer = walk(PrioritizedReplayBuffer(5, n_step=2, beta_steps=20, seed=0), range(7))
    buffer.update_priorities([3, 4], [9, 0.1])
    buffer.save(tmp_path / "buffer")
    return buffer, tmp_path / "buffer"


def test_a_loaded_buffer_goes_on_as_the_saved_one(saved):
    buffer, path = saved
    twins = (buffer, load(path), copy.deepcopy(buffer))
    batches = [walk(twin, [7], start=7).sample(100) for twin in twins]
    for name in ("ids", "weight", "reward"):
        assert len({getattr(batch, name).tobytes() for batch in batches}) == 1


def test_an_empty_buffer_keeps_its_settings(tmp_path):
    ReplayBuffer(5, reward_clip=(-1, 2), frame_stack={0: 2}).save(tmp_path / "empty")
    buffer = load(tmp_path / "empty")
    assert (len(buffer), buffer.reward_clip, buffer.frame_stack) == (0, (-1, 2), {0: 2})


def test_every_flipped_byte_and_every_truncation_is_refused_as_damage(saved):
    _, path = saved
    data = path.read_bytes()
    flipped = (data[:at] + bytes([data[at] ^ 0x41]) + data[at + 1 :] for at in range(len(data)))
    for damaged in (*flipped, *(data[:end] for end in range(len(data))), data + b"\0"):
        path.write_bytes(damaged)
        with pytest.raises(SnapshotError, match="damaged"):
            load(path)


def test_a_newer_format_and_another_kind_of_file_say_so(tmp_path):
    header = MAGIC + struct.pack("<I", VERSION + 1)
    for data, message in ((header + struct.pack("<I", zlib.crc32(header)), "newer"), (b"x" * 99, "not a relive")):
        (tmp_path / "file").write_bytes(data)
        with pytest.raises(SnapshotError, match=message):
            load(tmp_path / "file")


def test_a_hindsight_snapshot_asks_for_its_function(tmp_path):
    HindsightReplayBuffer(5, distance_reward).save(tmp_path / "goals")
    with pytest.raises(ValueError, match="compute_reward"):
        load(tmp_path / "goals")


def test_a_failed_save_keeps_the_previous_snapshot(saved, monkeypatch):
    buffer, path = saved
    before = path.read_bytes()

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Writer, "array", full_disk)
    with pytest.raises(OSError, match="No space"):
        walk(buffer, [1]).save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_a_kill_during_save_keeps_the_previous_snapshot_and_the_next_save_tidies_up(saved):
    buffer, path = saved
    code = (
        "import os, sys, relive.replay as replay; buffer = replay.load(sys.argv[1]); buffer.n_step = 9;"
        "os.fsync = lambda _: os._exit(9); buffer.save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == 9
    assert (load(path).n_step, len(list(path.parent.iterdir()))) == (2, 2)
    buffer.save(path)
    assert list(path.parent.iterdir()) == [path]


def test_saving_streams_the_steps(tmp_path):
    buffer, obs = (ReplayBuffer(8_000), np.arange(8_001, dtype=np.float32)[:, None] + np.zeros(4_096, np.float32))
    buffer.add_episode({"obs": obs})
    tracemalloc.start()
    buffer.save(tmp_path / "large")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6 < 130e6 < buffer.nbytes
    assert np.array_equal(everything(load(tmp_path / "large")).next_obs, obs[1:])


def fixture_rig(kind):
    """The history behind the stored snapshots. Changing it, or the rig's data, invalidates them."""
    rig = Rig(kind, "stacked", "hybrid", capacity=9)
    rig.set("n_step", 2)
    for event in ("go", "terminate", "go", "glitch", "truncate", "go", "jump", "go"):
        rig.add({0: event, 5: "go"})
    rig.update([7, 8], [3.0, 0.5])
    return rig


@pytest.mark.parametrize("kind", BUFFERS)
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_snapshots_of_every_format_version_open_whole(version, kind):
    rig = fixture_rig(kind)
    rig.buffer = load(FIXTURES / f"snapshots-v{version}" / f"{kind}.relive", compute_reward=distance_reward)
    rig.check()
    rig.add({0: "go", 5: "terminate"})
    rig.check()


def test_a_subclass_gets_its_own_arguments_back(tmp_path):
    from relive.replay import BUFFER_REGISTRY, ReplayBuffer, register_buffer

    class Doubled(ReplayBuffer):
        def __init__(self, capacity, factor=1, **options):
            super().__init__(capacity * factor, **options)

    with pytest.warns(UserWarning, match="loads as a ReplayBuffer"):
        Doubled(4, 2).save(tmp_path / "a")
    assert load(tmp_path / "a").capacity == 8
    register_buffer(Doubled)
    try:
        Doubled(4, 2, n_step=3).save(tmp_path / "a")
        loaded = load(tmp_path / "a")
    finally:
        del BUFFER_REGISTRY["Doubled"]
    assert (type(loaded), loaded.capacity, loaded.n_step) == (Doubled, 8, 3)
