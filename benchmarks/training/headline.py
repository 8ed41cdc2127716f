"""Draws the README's picture from the JSON of `python -m benchmarks time-to-solve --json FILE`."""

import json
import math
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.peers.models import PEERS

TITLE = "CPU seconds from the start of the process to the first good policy, with relive's settings in every library"
LIBRARIES = ("relive", *PEERS)
PANELS = {
    "time-to-solve, cartpole-dqn": "DQN, CartPole",
    "time-to-solve, cartpole-ppo": "PPO, CartPole",
    "time-to-solve, acrobot-dqn": "DQN, Acrobot",
    "time-to-solve, pendulum-sac": "SAC, Pendulum",
}


def main() -> None:
    rows = {row["workload"]: row for row in json.loads(Path(sys.argv[1]).read_text())["results"]}
    figure = Figure(figsize=(11, 2.1), layout="constrained")
    figure.suptitle(TITLE, fontsize=11)
    panels = figure.subplots(1, len(PANELS), sharex=True, sharey=True)
    for axes, (workload, title) in zip(panels, PANELS.items(), strict=True):
        times = {"relive": rows[workload]["ours"]} | rows[workload]["peers"]
        lengths = [times[name] if times.get(name, math.inf) < math.inf else 0 for name in LIBRARIES]
        bars = axes.barh(LIBRARIES, lengths, color=["C0" if name == "relive" else "0.7" for name in LIBRARIES])
        axes.bar_label(bars, [_label(times.get(name)) for name in LIBRARIES], padding=3)
        axes.set_title(title, loc="left", fontsize=10)
        axes.set_xticks([])
        axes.margins(x=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(Path(__file__).parents[2] / "docs" / "speed.png", dpi=90)


def _label(seconds: float | None) -> str:
    if seconds is None:
        return "not run"
    return f"{seconds:.1f}" if seconds < math.inf else "not solved"


if __name__ == "__main__":
    main()
