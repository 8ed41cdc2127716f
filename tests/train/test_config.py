import json
import time

import pytest

from relive import load_config
from relive.config.files import to_yaml
from relive.config.layers import preset_names
from relive.core import InputError

CLEAN = """\
env:
  id: CartPole-v1
agent:
  name: dqn
  learning_rate: 0.00002
  double: false
replay:
  capacity: 1000000
  rank_based: true
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="my run.yaml", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_loads_and_survives_being_written_out(name, read):
    config = load_config(name)
    assert read(to_yaml(config.plain())) == config


@pytest.mark.parametrize(
    ("content", "suffix"),
    [
        (CLEAN.replace("0.00002", "2e-5").replace("1000000", "1e6"), "yaml"),
        (CLEAN.replace("1000000", "1_000_000").replace("true", "yes").replace("false", "No"), "yml"),
        (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), "yaml"),
        (("# Ставка 学习率\n" + CLEAN).encode("utf-16"), "YAML"),
        (("# größer\n" + CLEAN).encode("cp1252"), "yaml"),
        (CLEAN.replace("dqn", "DQN").replace("agent", "Agent") + "train:\nsystem: {}\nimports:\n", "yaml"),
        (CLEAN.replace("replay", "rollout_cfg") + "system: {num_workers: 1}", "yaml"),
        (
            'env.id = "CartPole-v1"\n[agent]\nlearning_rate = 2e-5\ndouble = false\n'
            "[replay]\ncapacity = 1e6\nrank_based = true",
            "toml",
        ),
        (
            '{\n\t"env": "CartPole-v1", "agent": {"learning_rate": 2e-5, "double": false},\n'
            '\t"replay": {"capacity": 1e6, "rank_based": true}}',
            "json",
        ),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(content, suffix, read):
    assert json.dumps(read(content, f"my run.{suffix}").plain()) == json.dumps(read(CLEAN).plain())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("agent:\n  gamma: 0.9\n  gamma: 0.8", "line 3: duplicate key 'gamma'"),
        ("agent:\n  gamma: 0,9", "line 2: 0,9 is ambiguous"),
        ("agent: {gamma: 0,9}", "line 1: a comma splits"),
        ("agent:\n\tgamma: 0.9", "line 2: a tab"),
        ("# gama: 1\nagent:\n  gama: 0.9", r"line 3: Unknown key agent.gama for dqn. Did you mean 'gamma'"),
        ("agent:\n  epsilon: {start: 1, end: 0, step: 5}", "agent.epsilon.step. Did you mean 'steps'"),
        ("agent:\n  gamma: 1.5", "line 2: agent.gamma"),
        ("agent:\n  learning_rate: .nan", "agent.learning_rate"),
        ("trian: {seed: 1}", "Did you mean 'train'"),
        ("agent:\n  name: dqm", "line 2: Unknown agent 'dqm'. Did you mean 'dqn'"),
        ("replay:\n  buffer_name: ReplayBufer", "line 2: Unknown buffer.*Did you mean 'ReplayBuffer'"),
        ("replay:\n  nstep: 3", "line 2: .*Did you mean 'n_step'"),
        ("replay: {gamma: 0.9}", "use agent.gamma"),
        ("replay: {}\nrollout_cfg: {}", "replay is set twice"),
        ("agent: ppo\nreplay: {capacity: 5}", "has no buffer"),
        ("system: {threads: many}", "system.threads"),
        ("extends: cartpol-dqn", "Did you mean 'cartpole-dqn'"),
        ("extends: my run.yaml", "cycle"),
        ("env: !!python/object/apply:print [1]", "tag"),
        ("- a list", "expected sections"),
    ],
)
def test_a_mistake_is_named_with_its_place(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("#" * 2**21, "a.yaml"),
        ("a: " + "[" * 100_000, "a.yaml"),
        ('{"a":' * 20_000, "a.json"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20)), "a.yaml"),
        ("a: &a [*a]", "a.yaml"),
    ],
    ids=["size", "depth", "json depth", "aliases", "recursive alias"],
)
def test_input_past_a_limit_is_refused_without_being_expanded(content, name, read):
    start = time.process_time()
    with pytest.raises(InputError, match=r"larger than|deeper than"):
        read(content, name)
    assert time.process_time() - start < 5


def test_layers_apply_in_order_and_merge_schedules(read):
    read("extends: cartpole-dqn\nagent: {gamma: 0.9, batch_size: 8}", "base.yaml")
    config = read(
        "extends: base.yaml\nagent: {gamma: 0.8}", overrides={"agent.epsilon.end": 0.5, "system.num_workers": 3}
    )
    assert (config.agent.gamma, config.agent.batch_size, config.system.num_envs, config.replay.n_step) == (0.8, 8, 3, 5)
    assert (config.agent.epsilon.start, config.agent.epsilon.end) == (1, 0.5)


def test_a_new_agent_or_buffer_drops_only_the_inherited_keys_that_no_longer_apply():
    ppo = load_config("cartpole-dqn", {"agent.name": "ppo"})
    assert (ppo.agent.gamma, ppo.replay, ppo.train.update_frequency) == (0.995, {}, 2048)
    uniform = load_config("cartpole-dqn", {"replay.buffer_name": "replaybuffer"})
    assert uniform.replay == {"buffer_name": "ReplayBuffer", "capacity": 100_000, "n_step": 5}
    assert "n_step" not in load_config("pendulum-sac", {"agent.name": "sac_belief_seq"}).replay
    with pytest.raises(InputError, match=r"agent\.epsilon"):
        load_config("cartpole-dqn", {"agent.name": "ppo", "agent.epsilon": 0.1})


def test_the_old_rollout_section_works_as_it_stands(read):
    section = {
        "buffer_name": "RNNPriReplayBuffer2",
        "recent_capacity": 20,
        "top_capacity": 500,
        "alpha": 0.3,
        "beta0": 0.4,
    }
    assert read(json.dumps({"rollout_cfg": section}), "old.json").replay.items() >= section.items()


def test_text_that_looks_like_something_else_stays_text(read):
    config = load_config({"env": {"kwargs": {"a": "no", "b": "1,5", "c": "1e3", "d": "x: y\n#z"}}})
    assert read(to_yaml(config.plain())).env.kwargs == config.env.kwargs
