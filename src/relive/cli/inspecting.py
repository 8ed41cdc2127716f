"""`relive eval` and `relive verify`."""

import json
import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any

import gymnasium as gym

from relive.agents import get_policy_class
from relive.core.errors import InputError
from relive.envs import VectorSource
from relive.envs.godot.opening import sharing_games
from relive.runs.playing import played_stage
from relive.runs.policies import read_policy
from relive.train import Config, load_config
from relive.train.assembly import build_agents
from relive.train.auto.settings import settle
from relive.train.composition import open_source
from relive.train.evaluation.stored_run import evaluate_run
from relive.train.sources.adapting import as_block_source
from relive.train.sources.envs import Envs
from relive.train.verification import VerificationError, verify_buffer, verify_estimator


def print_evaluation(run: Path, as_json: bool, **options: Any) -> None:
    with redirect_stdout(sys.stderr):  # What an env prints must not end up in the JSON.
        result = evaluate_run(run, show_progress=print, **options)
    if as_json:
        print(json.dumps(result.summary()))
        return
    way = "sampled" if result.sampled else "greedy"
    print(f"Mean return {result.mean_return:.2f} ± {result.std_return:.2f} over {result.episodes} episodes, {way}")
    if stage := played_stage(read_policy(run, options["checkpoint"]), options["overrides"]):
        print(f"  Played in {stage}.")
    if result.cut_episodes:
        print(
            f"  {result.cut_episodes} of them had not ended after {max(result.lengths):,} steps, and were cut. "
            "--set train.eval_max_steps=N changes that length."
        )
    for key, value in ({"mean length": result.mean_length} | result.info).items():
        print(f"  {key}: {value:.4g}")


@sharing_games()
def print_verification(config: Config) -> bool:
    if config.env.id is None and config.source_name == "env":
        config = load_config(config, {"env.id": _stand_in_env(config)})
    config = settle(config).config
    # Nothing is served and no cluster starts.
    server = config.server and config.server.model_copy(update={"host": "127.0.0.1", "port": 0, "token": None})
    config = config.model_copy(update={"server": server, "ray": None})
    with closing(Envs(config)) as envs, closing(open_source(config, envs)) as source:
        agent, *_ = build_agents(config, as_block_source(source).info, envs).values()
        if isinstance(source, VectorSource):
            # One real step, since settings such as frame_stack have to fit the env's arrays.
            agent.store_steps(source.collect(lambda obs, env_ids: agent.select_action(obs, env_ids=env_ids)))
    print(" → ".join([config.source_name, *agent.describe()]))
    try:
        for line in verify_estimator(agent) if agent.buffer is None else verify_buffer(agent):
            print(f"  ok  {line}")
    except VerificationError as error:
        print(f"FAILED  {type(agent if agent.buffer is None else agent.buffer).__name__}: {error}.")
        return False
    print("That tests the pipeline, not the env. For the env, run `relive check` with the same config.")
    return True


def _stand_in_env(config: Config) -> str:
    """A config may be only about its buffer. The checks need no particular env, but the agent needs spaces."""
    for name in ("relive/PointMaze-v0", "relive/GridMaze-v0", "relive/Turret-v0"):
        with closing(gym.make(name)) as env:
            if not get_policy_class(config.agent.name).unsupported(env.observation_space, env.action_space):
                return name
    raise InputError("env.id is not set.")
