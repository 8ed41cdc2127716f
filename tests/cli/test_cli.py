import json
import subprocess
import sys

import pytest
from PIL import Image

from relive.replay import BUFFER_REGISTRY, PrioritizedReplayBuffer, ReplayBuffer
from tests.processes import run_python


def test_help_loads_nothing_heavy():
    code = "import sys, relive.cli; assert not {'torch', 'numpy', 'gymnasium', 'pydantic'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_train_resume_and_eval(relive, tmp_path):
    out = relive("train", "debug", "--seed", 3, "--num-envs", 4, "--set", "agent.gamma=0.9")
    (run,) = (tmp_path / "runs").iterdir()
    assert out.startswith("env → n-step(3, γ=0.9) → PER(α=0.6, β=0.4→1) → DQN\n4 × CartPole-v1 (sync), fused CPU path")
    assert "steps/s  ETA" in out
    assert "finished already" in relive("train", "--resume")
    assert "1,200/1,200" in relive("train", "--resume", "--run-dir", run, "--set", "train.total_timesteps=1.2e3")
    result = json.loads(relive("eval", run, "--episodes", 3, "--json", "--checkpoint", 1000))
    assert result["episodes"] == 3
    assert result["mean_return"] == result["mean_length"] > result["std_return"]
    assert "Choose from: 1000, 1200, best, last" in relive("eval", run, "--checkpoint", 7, status=2)


def test_an_env_and_an_agent_alone_train_and_can_be_filmed(relive, tmp_path):
    relive(
        "train", "--env", "relive/Turret-v0", "--agent", "ppo", "--set", "train.total_timesteps=50", "--run-dir", "a b"
    )
    relive("eval", "a b", "--episodes", 1, "--video", "film.gif")
    assert Image.open(tmp_path / "film.gif").n_frames == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train cartpole-dqm", "Did you mean 'cartpole-dqn'"),
        ("train --env CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("train debug --agent dqm", "Did you mean 'dqn'"),
        ("train debug --set replay.buffer_name=Replay", "Did you mean 'ReplayBuffer'"),
        ("train debug --set train.sed=1", "Did you mean 'seed'"),
        ("train debug --set replay.n_step=0", "n_step"),
        ("train debug --set replay.capacity=1e12", "GiB"),
        ("train debug --set system.device=abacus", "system.device"),
        ("train debug --set seed", "KEY=VALUE"),
        ("train --env CartPole-v1 --agent sac", "Choose from: dqn, "),
        ("train --config missing.yaml", "no config file"),
        ("train --resume", "no run to resume"),
        ("train", "relive list"),
        ("verify debug --set agent.gama=1", "Did you mean 'gamma'"),
        ("eval nowhere", "no run at"),
    ],
)
def test_refused_input_gets_one_line_and_status_two(arguments, message, relive, tmp_path):
    error = relive(*arguments.split(), status=2)
    assert message in error
    assert error.count("\n") == 1
    assert not list(tmp_path.glob("runs/*"))


def test_list_names_everything(relive):
    assert {"cartpole-dqn", "sac_belief_seq", "RNNPriReplayBuffer2", "relive/Turret-v0"} <= set(relive("list").split())


def test_a_runs_own_code_is_found_beside_its_config_and_runs_only_when_trusted(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/mine.py").write_text(
        "import gymnasium, torch\nopen('imported', 'w').close()\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv', max_episode_steps=5)\n"
        "def Net(space): return torch.nn.Linear(space.shape[0], 3)"
    )
    (tmp_path / "project/run.yaml").write_text(
        "extends: debug\nimports: [mine]\nenv: {id: Mine-v0}\n"
        "agent: {encoder: 'mine.py:Net'}\ntrain: {total_timesteps: 120}"
    )

    def run(*arguments):
        (tmp_path / "imported").unlink(missing_ok=True)
        status = run_python("-m", "relive", *arguments, cwd=tmp_path).returncode
        return status, (tmp_path / "imported").exists()

    assert run("train", "--config", "project/run.yaml", "--run-dir", "run") == (0, True)
    assert run("eval", "run") == (2, False)
    assert run("eval", "run", "--trust") == (0, True)


@pytest.mark.parametrize(
    "arguments",
    [
        "cartpole-ppo",
        "pendulum-v-belief",
        "gridroom-allo",
        "pointmaze-her --set replay.n_step=3 --set replay.alpha=0.5",
        "debug --set replay.rank_based=yes --set agent.reward_clip=1",
    ],
)
def test_verify_passes_on_correct_buffers(arguments, relive):
    assert "  ok  " in relive("verify", *arguments.split())


class BootstrapsPastTheEnd(PrioritizedReplayBuffer):
    def sample(self, batch_size):
        batch = super().sample(batch_size)
        batch.discount[batch.terminated] = self.gamma
        return batch


class CallsTimeLimitsTerminal(ReplayBuffer):
    def add(self, obs, action, reward, next_obs, terminated, truncated, **options):
        super().add(obs, action, reward, next_obs, terminated | truncated, truncated, **options)


class ForgetsNStep(ReplayBuffer):
    def __init__(self, capacity, *, n_step=1, **options):
        super().__init__(capacity, **options)


class IgnoresPriorities(PrioritizedReplayBuffer):
    def update_priorities(self, ids, td_errors):
        pass


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (BootstrapsPastTheEnd, "discount"),
        (CallsTimeLimitsTerminal, "discount"),
        (ForgetsNStep, "reward"),
        (IgnoresPriorities, "frequencies"),
    ],
)
def test_verify_fails_on_a_wrong_buffer(cls, message, relive, monkeypatch):
    monkeypatch.setitem(BUFFER_REGISTRY, "Wrong", cls)
    last_line = relive("verify", "cartpole-dqn", "--set", "replay.buffer_name=Wrong", status=1).splitlines()[-1]
    assert last_line.startswith("FAILED")
    assert message in last_line


def test_a_stopped_server_is_resumed_with_serve(relive, monkeypatch):
    monkeypatch.setattr("relive.train.Trainer.steps", lambda self: iter(()))
    spaces = "server.observation_space={type: box, shape: [1]}", "server.action_space={type: discrete, n: 2}"
    output = relive("serve", "--port", 0, "--run-dir", "run", *(f"--set={each}" for each in spaces))
    assert "Continue with: relive serve --resume --run-dir run" in output
