"""Runs `relive check` on envs with one planted fault each, and on Gymnasium's own, which have none."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium as gym

from benchmarks.report import Result, at_least, at_most, print_results
from tests.checks.faulty import FAULTS, FAULTS_OF_THE_PROCESS

FAMILIES = ("classic_control", "toy_text", "box2d", "mujoco")


def run() -> list[Result]:
    seconds = []

    def findings(env_id: str) -> list[dict[str, Any]]:
        command = [sys.executable, "-m", "relive", "check", "--env", env_id, "--json"]
        start = time.perf_counter()
        output = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE).stdout
        seconds.append(time.perf_counter() - start)
        found: list[dict[str, Any]] = json.loads(output)["findings"]
        print(
            f"{env_id}: {seconds[-1]:.1f} s", *(f"{each['level']}:{each['check']}" for each in found), file=sys.stderr
        )
        return found

    planted = FAULTS | FAULTS_OF_THE_PROCESS
    named = sum(
        any(finding["check"] == kind for finding in findings(f"{env.__module__}:{env.__name__}"))
        for env, (_, kind) in planted.items()
    )
    sound = gymnasium_ids()
    accused = sum(any(finding["level"] == "error" for finding in findings(env_id)) for env_id in sound)
    return [
        at_least(f"relive check, {len(planted)} planted faults", named, unit="named", bar=len(planted)),
        at_most(f"relive check, {len(sound)} of Gymnasium's envs", accused, unit="with a false error", bar=0),
        at_most("relive check, the longest of those", max(seconds), unit="s", bar=15, strict=True),
    ]


def gymnasium_ids() -> list[str]:
    """Return the newest version of each env."""
    packages = tuple(f"gymnasium.envs.{family}" for family in FAMILIES)
    specs = [spec for spec in gym.registry.values() if str(spec.entry_point).startswith(packages)]
    return list({spec.name: spec.id for spec in sorted(specs, key=lambda spec: spec.version or 0)}.values())


if __name__ == "__main__":
    print_results(run())
