"""The parts of a one-file HTML page with interactive charts.

Each function takes plain text and returns HTML, in which nothing that a user wrote can act.
"""

import base64
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from relive.core.files import PathLike, atomic_write
from relive.core.nested import Array

# Plotly reads tags, entities, %{templates} and $formulas$ in any label, and turns these entities back into text.
_AS_LABEL = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "{": "&#123;", "$": "&#36;", "\n": "<br>"})
_NOT_LABELS = ("hovertemplate", "texttemplate", "meta")
_LARGEST_ERROR = 1e-6
"""Of a number that is stored as float32, as a share of its array's range."""
_COLOURS = (
    "#1f77b4",
    "#ff7f0e",
    "#2ca02c",
    "#d62728",
    "#9467bd",
    "#8c564b",
    "#e377c2",
    "#7f7f7f",
    "#bcbd22",
    "#17becf",
)
_DASHES = {"solid": "solid", "dash": "dashed", "dot": "dotted"}
"""Plotly's names, and those of CSS."""


class LineStyle(NamedTuple):
    colour: str
    dash: str


def line_style(number: int) -> LineStyle:
    """Return how the group of this number is drawn, in the legend and in charts."""
    repeat, colour = divmod(number, len(_COLOURS))
    return LineStyle(_COLOURS[colour], list(_DASHES)[repeat % len(_DASHES)])


def write_page(path: PathLike, title: str, parts: Iterable[str]) -> None:
    """Write a page of `parts`, which are HTML. It holds all that it needs, and the browser lets it fetch nothing."""
    assets = resources.files(__package__)
    scripts = [get_plotlyjs(), assets.joinpath("document.js").read_text("utf-8")]
    hashes = " ".join(f"'sha256-{_base64(hashlib.sha256(script.encode()).digest())}'" for script in scripts)
    policy = f"default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src {hashes}"
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<link rel="icon" href="data:,">',  # Or a browser asks the page's server for one.
        element("title", title),
        f"<style>{assets.joinpath('document.css').read_text('utf-8')}</style>",
        element("h1", title),
        "<noscript><p>The charts need JavaScript.</p></noscript>",
        *parts,
        *(f"<script>{script}</script>" for script in scripts),
        "</html>\n",
    ]
    with atomic_write(path) as file:
        file.write("\n".join(lines).encode(errors="replace"))  # A folder's name need not be valid Unicode.


def element(tag: str, text: object) -> str:
    """Return a heading, a paragraph or any other element that holds only text."""
    return f"<{tag}>{escape(str(text))}</{tag}>"


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    def line(cells: Iterable[object], tag: str) -> str:
        return "<tr>" + "".join(element(tag, cell) for cell in cells) + "</tr>"

    return "\n".join(["<table>", line(header, "th"), *(line(row, "td") for row in rows), "</table>"])


def folded(summary: str, parts: Iterable[str]) -> str:
    """Return `parts`, which are HTML, behind a line that opens them."""
    return "\n".join(["<details>", element("summary", summary), *parts, "</details>"])


def grid(parts: Iterable[str]) -> str:
    """Return `parts`, which are HTML, side by side as far as the screen allows."""
    return "\n".join(['<div class="grid">', *parts, "</div>"])


def image(content: bytes, description: str, kind: str = "png") -> str:
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{_base64(content)}">'


def chart(title: str, traces: Sequence[Mapping[str, Any]], layout: Mapping[str, Any], note: str = "") -> str:
    """Return a chart of Plotly's traces and layout, as dicts that may hold NumPy arrays.

    Every string shows as it is, but for a `hovertemplate` or `texttemplate`. Those are markup, so pass a user's
    text to them as `%{text}` or `%{fullData.name}`. The page's policy rules out WebGL traces, such as `parcoords`.
    """
    figure = to_json_plotly(_encoded({"data": traces, "layout": layout}), engine="json")  # It escapes "<".
    area = f'<div class="chart" style="height: {int(layout.get("height", 280))}px"></div>'
    return captioned(title, f'{area}<script type="application/json">{figure}</script>', note)


def captioned(title: str, content: str, note: str = "") -> str:
    """Return `content`, which is HTML, with a title above it and a note below."""
    return f"<figure>{element('figcaption', title)}{content}{element('p', note) if note else ''}</figure>"


def legend(groups: Mapping[str, Mapping[str, str]]) -> str:
    """Return a page's one legend. `groups` has, by its label, each group's runs: their labels by their names.

    A trace whose `meta` is a list of those names is hidden while all of them are unticked.
    """

    def box(label: str, run: str | None = None, sample: str = "") -> str:
        data = "" if run is None else f' data-run="{escape(run)}"'
        checkbox = f'<input type="checkbox" checked autocomplete="off"{data}>'
        return f'<label title="{escape(run or "")}">{checkbox}{sample}{escape(label)}</label>'

    lines = [box("all")] if len(groups) > 1 else []
    for number, (label, runs) in enumerate(groups.items()):
        colour, dash = line_style(number)
        sample = f'<i style="border-top: 3px {_DASHES[dash]} {colour}"></i>'
        if len(runs) == 1:
            boxes = [box(label, next(iter(runs)), sample)]
        else:
            boxes = [box(label, None, sample), *(box(own, run) for run, own in runs.items())]
        lines.append(f"<div>{' '.join(boxes)}</div>")
    return "\n".join(['<div class="legend">', *lines, "</div>"])


def _encoded(value: Any) -> Any:
    if isinstance(value, str):
        return value.translate(_AS_LABEL)
    if isinstance(value, Mapping):
        return {key: each if key in _NOT_LABELS else _encoded(each) for key, each in value.items()}
    if isinstance(value, np.ndarray):
        return _typed_array(value) if value.ndim == 1 and value.dtype.kind in "fiu" else _encoded(value.tolist())
    if isinstance(value, list | tuple):
        return [_encoded(each) for each in value]
    return value


def _typed_array(values: Array) -> dict[str, str]:
    """Return numbers [N] in Plotly's binary form, with four bytes each unless that would change what is seen."""
    finite = values[np.isfinite(values)].astype(np.float64)
    with np.errstate(over="ignore"):
        error = np.abs(finite.astype(np.float32) - finite).max(initial=0)
    is_whole = (finite == np.rint(finite)).all()  # Steps and counts have to stay exact.
    dtype = "f4" if np.isfinite(error) and error <= (0 if is_whole else _LARGEST_ERROR * np.ptp(finite)) else "f8"
    return {"dtype": dtype, "bdata": _base64(values.astype(f"<{dtype}").tobytes())}


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
