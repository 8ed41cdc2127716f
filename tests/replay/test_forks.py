"""A fork harms neither side and hangs neither."""

import multiprocessing
import os
import threading

import numpy as np
import pytest

from relive.core import jit
from relive.replay import PrioritizedReplayBuffer, RecentTopReplayBuffer
from relive.replay.storage import forks

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")


def fill(buffer, value, episodes=6):
    for _ in range(episodes):
        buffer.add_episode(np.full((6, 3), value, np.float32), np.full(5, value), np.ones(5))


def values(buffer):
    batch = buffer.get(buffer.ids())
    is_step = getattr(batch, "mask", slice(None))
    return {*batch.action[is_step].tolist(), *batch.obs[:, 0].ravel().tolist()}


def forked(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    return child


def succeeds(child):
    child.join(120)
    child.kill()
    return child.exitcode == 0


@pytest.fixture(params=["ring", "pools"])
def buffer(request, tmp_path):
    if request.param == "ring":
        buffer = PrioritizedReplayBuffer(20, directory=tmp_path)
    else:
        buffer = RecentTopReplayBuffer(2, 1, length=2, directory=tmp_path)
    fill(buffer, 1)
    assert values(buffer) == {1}
    return buffer


def test_a_child_that_adds_changes_only_its_own_rows(buffer, tmp_path):
    files = sorted(tmp_path.iterdir())

    def child():
        fill(buffer, 2, episodes=1)
        assert values(buffer) == {1, 2}
        fill(buffer, 2)
        assert values(buffer) == {2}

    assert succeeds(forked(child))
    assert values(buffer) == {1}
    assert sorted(tmp_path.iterdir()) == files


def test_a_parent_that_adds_changes_only_its_own_rows(buffer):
    added = multiprocessing.get_context("fork").Event()

    def child():
        added.wait()
        assert values(buffer) == {1}

    children = [forked(child), forked(child)]
    fill(buffer, 2, episodes=1)
    assert values(buffer) == {1, 2}
    fill(buffer, 2)
    added.set()
    assert all([succeeds(each) for each in children])  # noqa: C419
    assert values(buffer) == {2}


def test_nothing_is_copied_for_a_child_that_is_gone(buffer, tmp_path):
    files = sorted(tmp_path.iterdir())
    assert succeeds(forked(lambda: None))
    fill(buffer, 2, episodes=1)
    assert sorted(tmp_path.iterdir()) == files


def test_a_fork_while_another_thread_adds(buffer):
    stop = threading.Event()

    def write():
        while not stop.is_set():
            fill(buffer, 1)

    def child():
        assert values(buffer) == {1}
        fill(buffer, 2)
        assert values(buffer) == {2}

    writer = threading.Thread(target=write)
    writer.start()
    try:
        assert all(succeeds(forked(child)) for _ in range(5))
    finally:
        stop.set()
        writer.join()
    assert values(buffer) == {1}


@pytest.mark.parametrize(("holder", "seconds"), [("reader", 120), ("compiler", 0.1)])
def test_a_fork_while_another_thread_holds_a_lock(buffer, monkeypatch, holder, seconds):
    monkeypatch.setattr(forks, "_PATIENCE_SECONDS", 0.01)
    held, done = threading.Event(), threading.Event()

    def hold():
        with buffer._lock if holder == "reader" else jit.global_compiler_lock:
            held.set()
            done.wait(seconds)

    def child():
        assert not jit.is_compiling()
        fill(buffer, 2)

    thread = threading.Thread(target=hold)
    thread.start()
    held.wait()
    process = forked(child)
    done.set()
    thread.join()
    assert succeeds(process)
    assert values(buffer) == {1}
