from relive import Trainer
from relive.agents import register_agent
from tests.train.test_own_parts import Clock, Idle, config, registries  # noqa: F401


def test_an_agent_that_stores_nothing_still_counts_its_steps(tmp_path, registries):  # noqa: F811
    register_agent("idle")(Idle)
    assert Trainer(config(10, "idle"), tmp_path, source=Clock()).train().metrics["own_steps"] == 10
    assert Trainer(config(16, "idle"), tmp_path, source=Clock(), resume=True).train().metrics["own_steps"] == 16
