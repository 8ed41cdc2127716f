"""`relive eval`, `relive verify` and `relive list`."""

import json
import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any

import gymnasium as gym

from relive.agents import POLICY_REGISTRY
from relive.replay import BUFFER_REGISTRY
from relive.train import Config
from relive.train.assembly import build_agent
from relive.train.config_layers import PRESETS, preset_names
from relive.train.replaying import evaluate_run
from relive.train.sources import Envs, open_source
from relive.train.verification import VerificationError, verify_buffer, verify_estimator


def print_evaluation(run: Path, as_json: bool, **options: Any) -> None:
    with redirect_stdout(sys.stderr):  # What an env prints must not end up in the JSON.
        result = evaluate_run(run, **options)
    if as_json:
        print(json.dumps(result.summary()))
        return
    print(f"Mean return {result.mean_return:.2f} ± {result.std_return:.2f} over {result.episodes} episodes")
    for key, value in ({"mean length": result.mean_length} | result.info).items():
        print(f"  {key}: {value:.4g}")


def print_verification(config: Config) -> bool:
    with closing(Envs(config)) as envs, closing(open_source(config, envs)) as source:
        agent = build_agent(config, source, envs)
    print(" → ".join(["data" if config.offline else "env", *agent.describe()]))
    try:
        for line in verify_estimator(agent) if agent.buffer is None else verify_buffer(agent):
            print(f"  ok  {line}")
    except VerificationError as error:
        print(f"FAILED  {type(agent if agent.buffer is None else agent.buffer).__name__}: {error}.")
        return False
    return True


def print_choices() -> None:
    presets = {
        name: (PRESETS / f"{name}.yaml").read_text("utf-8").partition("\n")[0].lstrip("# ") for name in preset_names()
    }
    width = max(map(len, presets))
    print("Presets:", *(f"  {name:{width}}  {summary}" for name, summary in presets.items()), sep="\n")
    bundled = [name for name in gym.registry if name.startswith("relive/")]
    for title, names in (("Agents", POLICY_REGISTRY), ("Buffers", BUFFER_REGISTRY), ("Bundled envs", bundled)):
        print(f"\n{title}:", *(f"  {name}" for name in sorted(names)), sep="\n")
