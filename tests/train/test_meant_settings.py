"""A setting means what its author meant, also where it is absent or equals the default."""

from contextlib import closing
from functools import partial

import pytest

from relive import load_config
from relive.config.stored import as_meant
from relive.envs import create_env
from relive.train.evaluation.endless import EpisodeLimit, declared_time_limit
from tests.toys import Counter
from tests.train.helpers import trainer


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


@pytest.mark.filterwarnings("error:No episode has ended")
def test_a_chosen_limit_tells_training_that_episodes_are_only_long(tmp_path):
    settings = {"train__total_timesteps": 1_100, "train__eval_episodes": 0, "train__update_frequency": 1_000}
    trainer(tmp_path, env=partial(Counter, 1_500), train__eval_max_steps=2_000, **settings).train()


def test_freeway_is_known_to_end():
    pytest.importorskip("minatar")
    with closing(create_env("MinAtar/Freeway-v1")) as envs:
        limit = declared_time_limit(load_config({"env": envs.spec.id}), envs.spec, in_evaluation=False)
        envs.reset(seed=0)
        assert [envs.step([0])[2][0] for _ in range(limit)].index(True) == limit - 1
