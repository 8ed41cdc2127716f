"""A setting means what its author meant, also where it is absent or equals the default."""

import pytest

from relive import load_config
from relive.config.stored import as_meant
from relive.train.evaluation.endless import EpisodeLimit


@pytest.mark.parametrize(
    ("env", "clips"),
    [
        ({"id": "ALE/Qbert-v5", "mode": "native"}, True),
        ({"id": "ale_py:ALE/Qbert-v5", "mode": "native", "kwargs": {"stack_num": 2}}, True),
        ({"id": "ALE/Qbert-v5", "mode": "native", "kwargs": {"reward_clipping": False}}, False),
        ({"id": "ALE/Qbert-v5", "mode": "native", "isolate": "auto"}, None),
        ({"id": "ALE/Qbert-v5", "mode": "sync"}, None),
        ({"id": "CartPole-v1", "mode": "native"}, None),
    ],
)
def test_native_atari_of_the_first_release_goes_on_clipping(env, clips):
    assert as_meant({"env": env})["env"].get("kwargs", {}).get("reward_clipping") is clips


def test_an_evaluation_limit_at_the_default_holds_if_the_user_wrote_it():
    unset = load_config({"env": "CartPole-v1"})
    assert EpisodeLimit(unset).steps == EpisodeLimit(load_config(unset.plain())).steps == 500
    assert EpisodeLimit(load_config(unset, {"train.eval_max_steps": 100_000})).steps == 100_000
