import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from relive.core.jit import BOUNDS_CHECKED
from tests.replay.rig import ACTIONS, BUFFERS, OBSERVATIONS, Rig

STREAMS = st.sampled_from([0, 1, 2, 9, 2**40])
EVENTS = st.sampled_from(["go"] * 6 + ["terminate", "truncate", "both", "jump", "glitch"])
SETTINGS = [
    *(("n_step", steps) for steps in (1, 2, 3, 50)),
    ("gamma", 1.0),
    ("gamma", 0.25),
    ("reward_scale", -0.5),
    ("reward_clip", 1.0),
    ("bonus_weight", 0.0),
]


@pytest.mark.parametrize("kind", BUFFERS)
def test_buffer_matches_the_list_model(kind):
    class Machine(RuleBasedStateMachine):
        @initialize(
            obs=st.sampled_from(OBSERVATIONS),
            action=st.sampled_from(ACTIONS),
            capacity=st.sampled_from([1, 2, 3, 5, 8, 9, 20]),
        )
        def build(self, obs, action, capacity):
            self.rig = Rig(kind, obs, action, capacity)

        @rule(events=st.dictionaries(STREAMS, EVENTS, min_size=1), lead_up=st.sampled_from([0, 0, 1, 3, 10]))
        def add(self, events, lead_up):
            for _ in range(lead_up):
                self.rig.add(dict.fromkeys(events, "go"))
            self.rig.add(events)

        @rule(length=st.integers(1, 12), terminated=st.booleans())
        def add_episode(self, length, terminated):
            self.rig.add_episode(length, terminated)

        @rule(streams=st.lists(STREAMS, max_size=3))
        def end_episode(self, streams):
            self.rig.end_episode(streams)

        @precondition(lambda self: self.rig.model.issued)
        @rule(updates=st.lists(st.tuples(st.integers(0, 25), st.sampled_from([0.0, -0.5, 2.0, 1e3])), min_size=1))
        def update(self, updates):
            ids = [max(0, self.rig.model.issued - 1 - age) for age, _ in updates]
            self.rig.update(ids, [error for _, error in updates])

        @rule(setting=st.sampled_from(SETTINGS))
        def change_a_setting(self, setting):
            self.rig.set(*setting)

        @rule()
        def reload(self):
            with tempfile.TemporaryDirectory() as folder:
                self.rig.reload(Path(folder, "snapshot"))

        @invariant()
        def agrees(self):
            self.rig.check()

    run_state_machine_as_test(Machine, settings=settings(max_examples=20, stateful_step_count=25))


@pytest.mark.skipif(BOUNDS_CHECKED, reason="this is the run with bounds checks")
def test_kernels_stay_in_bounds(request):
    files = [__file__, str(Path(__file__).with_name("test_known_answers.py"))]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *files],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-3000:]
    assert "1 skipped" in result.stdout
