import subprocess
import sys

import pytest
from pydantic import TypeAdapter, ValidationError

from relive.core.errors import InputError
from relive.core.imports import import_object, requiring_extra
from relive.core.registry import Registry
from relive.core.schedules import Schedule, ScheduledChance, value_at


@pytest.mark.parametrize(("shape", "quarter"), [("linear", 12.25), ("cosine", 13.8033), ("exponential", 8)])
def test_a_schedule_waits_moves_and_stays(shape, quarter):
    schedule = Schedule(start=16, end=1, steps=100, delay=10, shape=shape)
    assert [value_at(schedule, step) for step in (0, 10, 35, 110, 999)] == pytest.approx([16, 16, quarter, 1, 1])


def test_a_scheduled_chance_stays_a_chance():
    with pytest.raises(ValidationError, match="from 0 to 1"):
        TypeAdapter(ScheduledChance).validate_python({"start": 2, "end": 0, "steps": 5})


def test_a_registry_finds_plug_ins_through_entry_points(tmp_path, monkeypatch):
    (tmp_path / "plug_in.py").write_text("class Special(dict): ...")
    (tmp_path / "plug_in-1.0.dist-info").mkdir()
    (tmp_path / "plug_in-1.0.dist-info/METADATA").write_text("Name: plug-in\nVersion: 1.0\n")
    (tmp_path / "plug_in-1.0.dist-info/entry_points.txt").write_text("[toy.things]\nspecial = plug_in:Special\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry = Registry("thing", dict, "toy.things")
    assert list(registry) == ["special"]
    assert "plug_in" not in sys.modules
    assert registry.lookup("SPECIAL").__name__ == "Special"


def test_a_name_cannot_be_taken_from_another_class():
    registry = Registry("thing", object)
    registry.register(int, "number")
    with pytest.raises(InputError, match="already taken"):
        registry.register(float, "number")


def test_missing_code_is_refused_with_a_way_forward():
    with pytest.raises(InputError, match="Did you mean 'loads'"):
        import_object("json:laods")
    with pytest.raises(ModuleNotFoundError, match=r"pip install '\.\[sb3\]'"), requiring_extra("sb3"):
        __import__("no_such_library")


def test_cached_kernels_run_without_numbas_compiler():
    program = """
import sys
import numpy as np
from relive.replay import PrioritizedReplayBuffer

buffer = PrioritizedReplayBuffer(8, n_step=2, gamma=0.5, seed=0)
buffer.add_episode(np.eye(3), [0, 1], [1.0, 2.0])
buffer.update_priorities([0, 1], [1e6, 0])
print(buffer.sample(4).reward.tolist(), "numba.np.arraymath" in sys.modules)
"""
    for _ in range(2):
        printed = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
    assert printed == "[2.0, 2.0, 2.0, 2.0] False\n"
