"""Writes the table and the curves of docs/learning.md from the records of `benchmarks.learning.presets`."""

import json
import re
import statistics
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.learning.presets import RECORDS, SEEDS, TASKS
from relive import load_config

DOCS = Path(__file__).parents[2] / "docs"
_MEASURES = {"mean_return": "return", "share_of_best": "share of best", "is_success": "success"}


def main() -> None:
    records = {name: [json.loads((RECORDS / f"{name}.{seed}.json").read_text()) for seed in SEEDS] for name in TASKS}
    page = DOCS / "learning.md"
    page.write_text(re.sub(r"(?m)(^\|.*\n)+", _table(records), page.read_text("utf-8"), count=1), "utf-8")
    _curves(records).savefig(DOCS / "learning.png", dpi=80)


def _table(records: dict[str, list[dict]]) -> str:
    rows = [("Run", "Measure", "Steps", "Seeds 0, 1, 2", "Median", "Seconds of that run"), ("---",) * 6]
    for name, task in TASKS.items():
        runs = records[name]
        median = sorted(runs, key=lambda run: (run["score"], run["seconds"]))[len(runs) // 2]
        digits = 1 if task.measure == "mean_return" else 3
        scores = ", ".join(f"{run['score']:.{digits}f}" for run in runs)
        figures = f"{median['env_steps']:,}", scores, f"**{median['score']:.{digits}f}**", f"{median['seconds']:.0f}"
        mark = " †" if load_config(task.preset).env.id.startswith("relive/") else ""
        rows.append((f"`{name}`{mark}", _label(task.measure), *figures))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _curves(records: dict[str, list[dict]]) -> Figure:
    presets = list(dict.fromkeys(task.preset for task in TASKS.values()))
    figure = Figure(figsize=(14, 10), layout="constrained")
    panels = figure.subplots(4, 4).ravel()
    for panel, preset in zip(panels, presets, strict=False):
        names = [name for name, task in TASKS.items() if task.preset == preset]
        for colour, name in enumerate(names):
            curves = [list(zip(*run["curve"], strict=True)) for run in records[name]]
            for curve in curves:
                panel.plot(*curve, color=f"C{colour}", alpha=0.25, linewidth=1)
            medians = [statistics.median(scores) for scores in zip(*(curve[1] for curve in curves), strict=True)]
            panel.plot(curves[0][0], medians, color=f"C{colour}", label=name.split("-", 2)[-1] if colour else "preset")
        panel.set(title=preset, xlabel="env steps", ylabel=_label(TASKS[preset].measure))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        if len(names) > 1:
            panel.legend(fontsize=8)
    for panel in panels[len(presets) :]:
        panel.set_axis_off()
    return figure


def _label(measure: str) -> str:
    return _MEASURES.get(measure, measure.replace("_", " "))


if __name__ == "__main__":
    main()
