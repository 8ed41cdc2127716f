"""Configs as people bring them: from the RL Zoo, with other libraries' keys, and pasted from web pages."""

import sys

import pytest

from relive import load_config
from relive.cli.quoting import quoted, with_single_quotes_read
from relive.config.files import parse_file, to_yaml
from relive.core import InputError
from relive.runs.folder import RunFolder

PPO = """
Acrobot-v1: &shared
  n_timesteps: !!float 3e4
  policy: 'MlpPolicy'
  n_envs: 3
  n_steps: 20
  n_epochs: 2
  ent_coef: 0.02
  normalize: true
  learning_rate: lin_1e-3
  policy_kwargs: "dict(log_std_init=-1,
                       activation_fn=nn.ReLU, net_arch=dict(pi=[12, 6], vf=[12, 6]))"
CartPole-v1:
  <<: *shared
  clip_range: lin_0.3
  normalize: "{'norm_obs': False, 'norm_reward': True}"
"""
ENTRY = "{env}:\n  n_timesteps: 2000\n  policy: MlpPolicy\n  {keys}\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="tuned.yml", **overrides):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return load_config(tmp_path / name, {key.replace("__", "."): value for key, value in overrides.items()})

    return read


def entry(*keys, env="CartPole-v1"):
    return ENTRY.format(env=env, keys="\n  ".join(keys))


def test_a_ppo_entry(read):
    config = read(PPO, env__id="CartPole-v1")
    agent = config.agent
    assert (agent.name, agent.hidden, agent.activation, agent.initial_log_std) == ("ppo", [12, 6], "relu", -1)
    assert (agent.epochs, agent.entropy_weight, agent.normalize_observations) == (2, 0.02, False)
    assert (agent.learning_rate.start, agent.learning_rate.end, agent.clip_range.steps) == (1e-3, 0, 30_000)
    assert (config.system.num_envs, config.train.update_frequency, config.train.total_timesteps) == (3, 60, 30_000)
    assert read(PPO, env__id="Acrobot-v1").agent.normalize_observations is True


def test_a_dqn_entry_has_the_defaults_of_its_library(read):
    config = read(entry("n_envs: 2", "train_freq: 8", "gradient_steps: -1", "exploration_fraction: 0.25"))
    assert (config.env.id, config.train.update_frequency, config.train.gradient_steps) == ("CartPole-v1", 16, 16)
    assert (config.agent.epsilon.steps, config.agent.learning_rate, config.agent.double) == (500, 1e-4, False)
    assert config.replay == {"buffer_name": "ReplayBuffer", "capacity": 1_000_000, "n_step": 1}


def test_a_sac_entry_warns_of_what_has_no_equivalent(read):
    keys = ("ent_coef: auto_0.1", "use_sde: true", "replay_buffer_class: HerReplayBuffer")
    with pytest.warns(UserWarning, match="no equivalent of use_sde,"):
        config = read(entry(*keys, "replay_buffer_kwargs: dict(n_sampled_goal=3)"), "sac.yml")
    assert (config.agent.temperature, config.agent.learn_temperature) == (0.1, True)
    assert (config.replay.buffer_name, config.replay.relabel_fraction) == ("HindsightReplayBuffer", 0.75)


def test_an_entry_trains_and_resumes(relive, tmp_path):
    (tmp_path / "ppo.yml").write_text(PPO)
    command = ("train", "--config", "ppo.yml", "--env", "CartPole-v1", "--set", "train.eval_episodes=1")
    relive(*command, "--set", "train.total_timesteps=60")
    assert "resumed at step 60" in relive(*command, "--set", "train.total_timesteps=120", "--resume")


def test_strings_are_never_run(read, tmp_path):
    with pytest.raises(InputError, match="policy_kwargs may hold only"):
        read(entry(f"""policy_kwargs: "dict(net_arch=open('{tmp_path.as_posix()}/ran', 'w'))" """), "ppo.yml")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PPO, "--env ID, from: Acrobot-v1, CartPole-v1"),
        (entry("gamma: 0.9"), "--agent"),
        (entry("n_epochs: 3", "n_steps: many"), "n_steps: expected a number"),
        ("agent: {name: ppo, n_steps: 5}", "train.update_frequency"),
        ("agent: {n_steps: 5}", "replay.n_step"),
        ("agent: {name: ppo, ent_coef: 0}", "agent.entropy_weight"),
        ("agent: {name: sac, ent_coef: 0}", "agent.temperature"),
        ("agent: {buffer_size: 5}", "replay.capacity"),
        ("replay: {buffer_size: 5}", "replay.capacity"),
        ("train: {lr: 1}", "agent.learning_rate"),
        ("train: {n_timesteps: 1}", "train.total_timesteps"),
        ("train: {batch_size: 1}", "agent.batch_size"),
        ("replay: {learning_starts: 1}", "agent.learning_starts"),
        ("agent: {capacity: 1}", "replay.capacity"),
        ("```yaml\nname: a\n```", "Markdown fence"),
        ("seed: 1", "train.seed"),
        ("agent: {name: dqn, epochs: 1}", "agents mmd, ppo"),
        ("agent:\n  gamma:\u00a00.9", "line 2: .*no-break space"),
        ("agent:\n  gamma\u00a0: 0.9", "line 2: .*no-break space"),
        ("agent:\n\u00a0\u00a0gamma: 0.9", "line 2: .*no-break space"),
        ("env: {kwargs: {size:\u00a05}}", "line 1: .*no-break space"),
    ],
)
def test_the_way_on_is_named(text, message, read):
    with pytest.raises(InputError, match=message):
        read(text)


def test_odd_spaces_may_stand_in_text(read):
    kwargs = {"a": "b:\u00a0c", "d": "\u00a0"}
    assert read("# a\u00a0: b\n" + to_yaml({"env": {"kwargs": kwargs}})).env.kwargs == kwargs


@pytest.mark.parametrize("text", ['{"agent": {"gamma": 0.9,\n}}', '{"imports": ["a", ]}'])
def test_a_trailing_comma_in_json_is_named(text, tmp_path):
    with pytest.raises(InputError, match=r"line 1: .*trailing comma"):
        parse_file(tmp_path / "a.json", text)


def test_part_of_a_schedule_keeps_the_rest_of_the_default():
    default = load_config({}).agent.epsilon
    assert load_config({}, {"agent.epsilon.steps": 50_000}).agent.epsilon == default.model_copy(
        update={"steps": 50_000}
    )


def test_a_name_fits_the_file_systems_encoding(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "getfilesystemencoding", lambda: "ascii")
    assert RunFolder.unused("café noir").path.name.startswith("caf-noir-")


def test_quotes_suit_cmd_exe(monkeypatch):
    typed = "train --set 'agent.hidden=[8, 8]' --set=agent.x --run-dir='my run' --set a.b='[1]' --set a.c='007' it's"
    assert with_single_quotes_read(typed.split()) == typed.split()
    assert quoted("my runs/a") == "'my runs/a'"
    monkeypatch.setattr(sys, "platform", "win32")
    assert with_single_quotes_read(typed.split()) == [
        *("train", "--set", "agent.hidden=[8, 8]", "--set=agent.x", "--run-dir=my run"),
        *("--set", "a.b=[1]", "--set", "a.c='007'", "it's"),
    ]
    assert (quoted(r"runs\a"), quoted(r"my runs\a&b")) == (r"runs\a", r'"my runs\a&b"')
