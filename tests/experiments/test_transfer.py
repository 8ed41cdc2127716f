"""Run folders on their way between machines."""

import pytest

from relive.core.files import remove, write_text
from relive.experiments.cluster import transfer
from relive.experiments.cluster.transfer import read_pieces, stamps_of, update_copy


def contents(folder):
    return {name: (folder / name).read_text() for name in stamps_of(folder)}


def copy(source, target, known, pieces=lambda each: each):
    now = stamps_of(source)
    update_copy(target, pieces(read_pieces(source, [name for name in now if now[name] != known.get(name)])), now, known)
    return now


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "PIECE_BYTES", 4)
    files = {"metrics.jsonl": "12345678", "empty": "", "checkpoints/1/state": "one", "checkpoints/1/policy": "two"}
    for name, text in (files | {".lock": "", "checkpoints/.draft-2/state": "half"}).items():
        write_text(tmp_path / "there" / name, text)
    (tmp_path / "here").mkdir()
    known = copy(tmp_path / "there", tmp_path / "here", {})
    assert contents(tmp_path / "here") == files
    remove(tmp_path / "there/checkpoints/1")
    for name in ("metrics.jsonl", "checkpoints/2/state", "checkpoints/2/policy"):
        write_text(tmp_path / "there" / name, "newer and longer")
    return tmp_path / "there", tmp_path / "here", known


def test_a_copy_follows_its_original(folders):
    there, here, known = folders
    copy(there, here, known)
    assert contents(here) == contents(there)
    assert sorted(path.name for path in here.glob("checkpoints/*")) == ["2"]


def test_a_machine_that_is_lost_in_mid_copy_leaves_the_earlier_copy_whole(folders):
    there, here, known = folders
    before = contents(here)

    def cut_short(pieces):
        yield from list(pieces)[:-1]
        raise ConnectionError

    with pytest.raises(ConnectionError):
        copy(there, here, known, cut_short)
    assert contents(here) == before
