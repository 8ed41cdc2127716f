"""Measure relive beside other libraries and print a Markdown table. Needs benchmarks/requirements.txt."""

import argparse
import compileall
import json
import sys
from pathlib import Path

import relive
from benchmarks.processes import in_fresh_process, run_workload
from benchmarks.report import Result, as_json, print_results

# Each module has `run() -> list[Result]`, and is imported only in the process that runs it.
WORKLOADS = {
    "per-cycle": "benchmarks.replay.per_cycle",
    "uniform-cycle": "benchmarks.replay.uniform_cycle",
    "future-pairs": "benchmarks.replay.future_pairs",
    "sequences": "benchmarks.replay.sequences",
    "pixels": "benchmarks.replay.pixels",
    "memory": "benchmarks.replay.memory",
    "scaling": "benchmarks.replay.scaling",
    "start-up": "benchmarks.training.start_up",
    "kills": "benchmarks.faults.kills",
    "envs": "benchmarks.sources.env_speed",
    "collecting": "benchmarks.sources.collecting",
    "pixel-workers": "benchmarks.sources.pixel_workers",
    "cartpole": "benchmarks.training.cartpole",
    "league": "benchmarks.sources.league_speed",
    "ratings": "benchmarks.learning.rating_coverage",
    "server": "benchmarks.sources.server_speed",
    "server-learning": "benchmarks.learning.server",
    "godot": "benchmarks.sources.godot",
    "mame": "benchmarks.learning.mame_pong",
    "airstriker": "benchmarks.learning.airstriker",
    "ray": "benchmarks.sources.ray_scaling",
    "suika": "benchmarks.sources.suika",
    "suika-pixels": "benchmarks.training.suika_pixels",
    "compiled": "benchmarks.training.compiled",
    "subclass": "benchmarks.training.subclass",
    "other-layers": "benchmarks.training.other_layers",
    "same-settings": "benchmarks.training.same_settings",
    "sac-returns": "benchmarks.training.sac_returns",
    "time-to-solve": "benchmarks.training.time_to_solve",
    "time-to-solve-zoo": "benchmarks.training.time_to_solve_zoo",
    "commands": "benchmarks.training.commands",
    "env-checks": "benchmarks.faults.env_checks",
    "resume-kills": "benchmarks.faults.resume_kills",
    "study-kills": "benchmarks.faults.study_kills",
    "seeds": "benchmarks.training.seeds",
    "signals": "benchmarks.faults.signals",
    "server-soak": "benchmarks.faults.server_soak",
}
LONG = ("compiled", "same-settings", "sac-returns", "time-to-solve", "env-checks", "resume-kills", "server-soak")
LONG += ("time-to-solve-zoo", "commands", "godot", "mame", "airstriker", "study-kills", "seeds")
"""These take up to an hour, and run only when named."""


def main() -> None:
    arguments = _parse_arguments()
    results: list[Result] = []
    # pip compiled the peers' bytecode as it installed them. An editable install has none.
    compileall.compile_dir(Path(relive.__file__).parent, quiet=1)
    try:
        for name in arguments.names or [name for name in WORKLOADS if name not in LONG]:
            print(f"Running {name}", file=sys.stderr)
            results += in_fresh_process(run_workload, WORKLOADS[name])
    except ModuleNotFoundError as error:
        sys.exit(f"{name}: {error}. The peers install with `pip install -r benchmarks/requirements.txt`.")
    finally:
        # A late failure still fails the run, but keeps the minutes of results before it.
        if results:
            print_results(results)
            if arguments.json:
                arguments.json.write_text(json.dumps(as_json(results), indent=2, default=float) + "\n")


def _parse_arguments() -> argparse.Namespace:
    choices = ", ".join(WORKLOADS)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {choices} (default: all but {', '.join(LONG)})"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results to this file")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in WORKLOADS:
            parser.error(f"unknown workload {name!r}; choose from {choices}")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: {arguments.json.parent} is not a directory")
    return arguments


if __name__ == "__main__":
    main()
