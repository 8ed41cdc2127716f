"""Records what a release stores and does: `python -m tests.released.record FOLDER`, with that release installed.

Each run is stopped half-way and zipped, together with its command and its policy's actions on fixed observations.
"""

import json
import shlex
import shutil
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from relive import load_policy
from relive.cli import main
from relive.core import nested
from tests.remote.helpers import EXPERT, FIRST, HELLO, TERMINATED, TRUNCATED, RawClient, frame, message, serving

ROWS, STEPS = 6, 4
SHORT = "code_paths=[] train.total_timesteps=80 train.log_interval=40 train.tensorboard=false train.eval_episodes=2"
SHORT += " train.eval_interval=40 train.eval_envs=2 system.num_envs=2 agent.hidden=[8] agent.learning_rate=1e-5"
OFF_POLICY = "agent.learning_starts=20 agent.batch_size=8 train.update_frequency=4"
ON_POLICY = "agent.batch_size=8 agent.epochs=2 train.update_frequency=16"
NOISE = "--env tests.released.envs:Noise --set env.kwargs.kind="
RUNS = {
    "league-of-two": (
        "--env tests.league.games:Ambush --agent dqn",
        f"{OFF_POLICY} league.alternation_steps=32 replay.capacity=100",
    ),
    "league": ("tictactoe-league", f"{OFF_POLICY} league.alternation_steps=16 replay.capacity=100"),
    "recurrent-ppo": ("cartpole-ppo", f"{ON_POLICY} agent.gru_size=4 agent.normalize_observations=true"),
    "recurrent-sac": ("pendulum-v-belief", f"{OFF_POLICY} agent.state_size=4 env.kwargs.max_episode_steps=10"),
    "hybrid": ("hybrid-dqn", f"{OFF_POLICY} replay.capacity=100"),
    "hindsight": ("pointmaze-her", f"{OFF_POLICY} replay.capacity=100"),
    "contrastive": ("pointmaze-contrastive", f"{OFF_POLICY} replay.capacity=100"),
    "reinforce": (f"{NOISE}nested --agent reinforce", "train.update_frequency=16"),
    "nested": (f"{NOISE}nested --agent ppo", ON_POLICY),
    "board": (f"{NOISE}board --agent ppo", ON_POLICY),
    "square-board": (f"{NOISE}square-board", f"{OFF_POLICY} replay.capacity=100"),
    "pixels": (f"{NOISE}pixels", f"{OFF_POLICY} train.save_buffer=false replay.capacity=100"),
    "huge-actions": (f"{NOISE}huge-actions --agent sac", f"{OFF_POLICY} replay.capacity=100"),
    "half-open-actions": (f"{NOISE}half-open-actions --agent ppo", f"{ON_POLICY} agent.initial_log_std=1"),
    "defaults": ("--env Pendulum-v1 --agent sac", f"{OFF_POLICY} agent.critic_layer_norm=true replay.capacity=100"),
}
SIDES = {"league-of-two": ("hunter", "prey")}
SERVER = {"agent__expert_ratio": 1}


def actions_of(policy, observations):
    """Return the greedy actions, [STEPS, ROWS, numbers]. A recurrent policy carries its state along."""
    policy.reset()
    actions = [policy.act(obs, reward=np.linspace(-1, 1, ROWS)) for obs in observations]
    return np.array([np.hstack([x.reshape(ROWS, -1) for _, x in nested.named_leaves(a, "")]) for a in actions])


def record_run(name, folder):
    start, settings = RUNS[name]
    command = ["train", *shlex.split(start), *(f"--set={each}" for each in f"{SHORT} {settings}".split())]
    with (
        patch("sys.argv", ["relive", *command, "--run-dir", str(folder / "run")]),
        patch("relive.cli.training.progress_display", _stop_at_first_report),
        suppress(SystemExit),
    ):
        main()
    (folder / "run" / ".lock").unlink(missing_ok=True)
    (folder / "command.json").write_text(json.dumps(command))
    for side in SIDES.get(name, [None]):
        policy = load_policy(folder / "run", checkpoint="last", side=side)
        space = policy.observation_space
        space.seed(0)
        observations = [nested.stack([space.sample() for _ in range(ROWS)]) for _ in range(STEPS)]
        arrays = dict(nested.named_leaves(nested.stack(observations), "obs"))
        np.savez(folder / f"{side or 'policy'}.npz", actions=actions_of(policy, observations), **arrays)


@contextmanager
def _stop_at_first_report(trainer):
    for agent in trainer.agents.values():
        layers = [each for each in agent.policy.modules() if isinstance(each, torch.nn.Linear)]
        hooks = [layer.register_forward_hook(_standardize) for layer in layers]
        agent.observation_space.seed(1)
        agent.policy.act(nested.stack([agent.observation_space.sample() for _ in range(64)]))
        agent.policy.reset()
        for hook in hooks:
            hook.remove()
        agent.adopt_policy()
    yield lambda _: trainer.control("quit")


def _standardize(layer, _, output):
    """Make an untrained policy's actions depend on the observation. A large layer keeps 3 units, so that it zips."""
    rows = output.reshape(-1, output.shape[-1])
    mean, std = rows.mean(0), rows.std(0) + 1e-6
    layer.weight.data /= std[:, None]
    layer.bias.data.copy_((layer.bias - mean) / std)
    output = (output - mean) / std
    if layer.weight.numel() > 30_000:
        layer.weight.data[3:], layer.bias.data[3:], output[:, 3:] = 0, -1, -1
    return output


def record_exchange(folder):
    """Return each message of a game and the server's reply, in hex."""
    advice = [np.int64(action).tobytes() for action in range(3)]
    messages = [
        message(HELLO, b'{"protocol":1}'),
        frame(FIRST | EXPERT, [1, 0], 0, advice[2]),
        frame(EXPERT, [1, 1], 0.5, advice[1]),
        frame(TERMINATED, [2, 1], -1),
        frame(FIRST | EXPERT, [3, 0], 0, advice[0]),
        frame(TRUNCATED, [3, 1], 2),
        frame(0, [0, 0]),
    ]
    with serving(folder, **SERVER) as served, RawClient(served.port, hello=None) as client:
        return [[sent.hex(), exchange(client, sent).hex()] for sent in messages]


def exchange(client, sent):
    client.send(sent)
    length = client.stream.read(4)
    return length + client.stream.read(int.from_bytes(length, "little"))


if __name__ == "__main__":
    target = Path(sys.argv[1])
    for run_name in RUNS:
        with tempfile.TemporaryDirectory() as scratch:
            record_run(run_name, Path(scratch))
            shutil.make_archive(str(target / run_name), "zip", scratch)
    with tempfile.TemporaryDirectory() as scratch:
        (target / "exchange.json").write_text(json.dumps(record_exchange(scratch), indent=1) + "\n")
