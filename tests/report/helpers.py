import base64
import json
from html.parser import HTMLParser

import numpy as np

MARKUP = '<a href="x">a</a> <b>%{x}</b> $y$ &amp; </script><img src=x>'


def write_run(folder, rows, seed=0, **sections):
    """Write a run folder with no policy. A number for `rows` is one evaluation with that return."""
    rows = rows if isinstance(rows, list) else [{"env_steps": 100, "eval/mean_return": rows}]
    config = {"name": "test", "env": {"id": "Game-v0"}, **sections}
    config["train"] = {"seed": seed, **sections.get("train", {})}
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(json.dumps(config))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def numbers(typed_array):
    return np.frombuffer(base64.b64decode(typed_array["bdata"]), typed_array["dtype"])


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.texts, self.links, self.scripts, self.rows = [], [], [], []
        self.charts = {}
        """The traces, by title."""
        self._open = None
        self.feed(file.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self._open = dict(attributes).get("type", tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        if tag == "tr":
            self.rows.append([])

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        if self._open == "application/json":
            self.charts.setdefault(self.texts[-1], json.loads(data)["data"])
        elif self._open == "script":
            self.scripts.append(data)
        else:
            self.texts.append(data)
        if self._open == "td":
            self.rows[-1].append(data)

    def says(self, words):
        return any(words in text for text in self.texts)
