"""Draws the README's picture from the JSON of `python -m benchmarks per-cycle same-settings --json FILE`."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

PANELS = {
    "per-cycle": "Prioritized replay cycle",
    "same-settings, DQN": "DQN, CartPole",
    "same-settings, PPO": "PPO, CartPole",
    "same-settings, SAC": "SAC, Pendulum",
}


def main() -> None:
    rows = [row for file in sys.argv[1:] for row in json.loads(Path(file).read_text())["results"]]
    figure = Figure(figsize=(12, 2.2), layout="constrained")
    for axes, (workload, title) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        found = [row for row in rows if row["workload"].startswith(workload) and row["unit"] in ("µs", "s")]
        times = {"relive": found[0]["ours"]} | {name: time for row in found for name, time in row["peers"].items()}
        names = sorted(times, key=times.__getitem__)
        bars = axes.barh(
            names, [times[name] for name in names], color=["C0" if x == "relive" else "0.7" for x in names]
        )
        axes.bar_label(bars, fmt=lambda time: f"{time:.{int(time < 100)}f}", padding=3)
        axes.set(title=f"{title} ({found[0]['unit']})", xticks=[], xlim=(0, 1.25 * max(times.values())))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(Path(__file__).parents[2] / "docs" / "speed.png", dpi=90)


if __name__ == "__main__":
    main()
