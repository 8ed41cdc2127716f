"""Two hosts in network namespaces of their own, joined by one cable and with no route out. Each is a Ray node.

Run as `python -m tests.remote.two_hosts FOLDER` inside `unshare`, whose namespace is the driver's host. The other host
cannot see the project, so code has to be sent there and run folders have to be brought back. It writes found.json.
"""

import json
import os
import subprocess
import sys
import threading
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

from relive import Trainer
from relive.cli.tuning import run_tuning
from relive.remote.cluster.ray_session import without_api_server

NEAR, FAR = "10.77.0.1", "10.77.0.2"
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_worker_niceness": "0",
    "RAY_enable_worker_prestart": "0",
    # By default a silent host is given up after a minute.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "200",
    "RAY_health_check_timeout_ms": "2000",
    "RAY_health_check_failure_threshold": "3",
}
GAME = """
import os
import time

import gymnasium as gym
import numpy as np


class Game(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, far_steps=None):
        self.is_far, self.far_steps, self.steps = "FAR_HOST" in os.environ, far_steps, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.is_far and self.steps == self.far_steps:
            time.sleep(600)  # So the run is sure to be under way when the host is lost.
        info = {"far": float(self.is_far), "has_project": float(os.environ.get("WANDB_PROJECT") == "games")}
        return np.ones(1, np.float32), float(action), True, False, info
"""
CONFIG = {
    "env": {"id": "game.py:Game", "isolate": False},
    "agent": {"name": "ppo", "hidden": [4], "fused": False, "epochs": 1},
    "train": {
        "update_frequency": 24,
        "log_interval": 24,
        "log_info": ["far", "has_project"],
        "eval_episodes": 1,
        "tensorboard": False,
    },
}


def ip(*arguments):
    subprocess.run(["ip", *map(str, arguments)], check=True)


@contextmanager
def far_host(folder, head):
    """Yield a function that pulls the host's cable. Nothing there ends, or says goodbye."""
    join = f"start --address={head} --node-ip-address={FAR} --num-cpus=1 --num-gpus=0 --block"
    join += " --object-store-memory=80000000"
    script = (
        f'cd / && mount -t tmpfs none "$0" && echo && read _ && ip link set lo up && ip address add {FAR}/24 dev far '
        f'&& ip link set far up && FAR_HOST=1 exec "$1" -m ray.scripts.scripts {join} >&2'
    )
    command = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", script, folder, sys.executable]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        try:
            host.stdout.readline()
            ip("link", "add", "near", "master", "switch", "type", "veth", "peer", "name", "far", "netns", host.pid)
            ip("link", "set", "near", "up")
            host.stdin.write(b"\n")
            host.stdin.flush()
            yield lambda: ip("link", "delete", "near")
        finally:
            host.kill()


def wait_until(holds):
    deadline = time.monotonic() + 300
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def rows_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def train_with_actors(ray_section, pull_cable):
    """The actors fill the cluster, and the run allows for no restart after a crash."""
    config = CONFIG | {"ray": ray_section | {"actors": 2}, "env": CONFIG["env"] | {"max_restarts": 0}}
    config["train"] = config["train"] | {"total_timesteps": 480}
    for report in Trainer(config, "runs/actors").steps():
        if report.env_steps == 96:
            pull_cable()
    return rows_of(Path("runs/actors"))


def tune(ray_section, pull_cable):
    overrides = CONFIG | {"ray": ray_section, "env.kwargs.far_steps": 100, "tune.trials": 3, "tune.seeds": [7]}
    overrides |= {"train.total_timesteps": 240, "train.checkpoint_interval": 48, "train.choose_settings": False}
    overrides |= {"tune.space": {"agent.learning_rate": [0.1, 0.01]}, "tune.prune": False, "tune.finalists": 1}
    study = Path("runs/study")
    os.environ["WANDB_PROJECT"] = "games"  # Both hosts are up already, and so do not inherit it.

    def far_checkpoint_is_here():
        return any(rows_of(path.parents[1])[0]["info/far"] for path in study.glob("trials/*/checkpoints/*96"))

    threading.Thread(target=lambda: (wait_until(far_checkpoint_is_here), pull_cable()), daemon=True).start()
    run_tuning(None, None, overrides, study, False, None, None)
    return {str(run): rows_of(run) for run in study.glob("*/*") if run.is_dir()}


def main(folder):
    os.environ.update(ENVIRONMENT)
    from ray.cluster_utils import Cluster

    ip("link", "set", "lo", "up")
    ip("link", "add", "switch", "type", "bridge")
    ip("address", "add", f"{NEAR}/24", "dev", "switch")
    ip("link", "set", "switch", "up")
    project = folder / "project"
    project.mkdir()
    (project / "game.py").write_text(GAME)
    os.chdir(project)
    node = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": NEAR, "include_dashboard": False}
    with without_api_server():
        cluster = Cluster(initialize_head=True, head_node_args=node | {"object_store_memory": 80_000_000})
    ray_section = {"address": cluster.address, "runtime_env": {"working_dir": "."}}
    found = {"routes": subprocess.run(["ip", "route"], capture_output=True, text=True, check=True).stdout}
    for name, scenario in (("actors", train_with_actors), ("trials", tune)):
        with far_host(project, cluster.address) as pull_cable, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            wait_until(lambda: sum(each["Alive"] for each in cluster.global_state.node_table()) == 2)
            found[name] = scenario(ray_section, pull_cable)
        found[f"{name} warnings"] = [str(warning.message) for warning in caught]
    (folder / "found.json").write_text(json.dumps(found))
    sys.stdout.flush()
    os._exit(0)  # The namespace ends with this process, and Ray with it.


if __name__ == "__main__":
    main(Path(sys.argv[1]))
