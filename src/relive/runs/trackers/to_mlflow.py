"""A run in MLflow."""

import json
import os
import posixpath
import re
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from filelock import FileLock

from relive.runs.trackers.connection import Row, State
from relive.runs.trackers.job import DEFAULT_PROJECT, Ending, Job

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # Newer releases refuse a folder as their store unless this is set, even one that the user has named.
    "MLFLOW_ALLOW_FILE_STORE": "true",
    # The sender tries again by itself. MLflow's own retries would hide a failure for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
}
_STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "killed": "KILLED", "failed": "FAILED"}
_MAX_PARAMS_AT_ONCE = 100
_MAX_METRICS_AT_ONCE = 1_000
_MAX_NAME_LENGTH = 240
_MAX_VALUE_LENGTH = 5_000


class MlflowRun:
    def __init__(self, job: Job) -> None:
        for name, value in _DEFAULTS.items():
            os.environ.setdefault(name, value)
        self._job = job
        self._originals: dict[str, str] = {}
        """By each name that MLflow got, the name that it stands for."""
        self._refused: set[str] = set()

    def open(self, state: State) -> None:
        from mlflow import MlflowClient, get_tracking_uri

        # MLflow sets up a new local store without a lock, and runs that start side by side would spoil it.
        is_local = urlparse(get_tracking_uri()).scheme in ("", "file", "sqlite")
        lock = Path(tempfile.gettempdir(), f"relive-mlflow-{zlib.crc32(bytes(Path.home())):08x}.lock")
        with FileLock(lock) if is_local else nullcontext():
            self._client = MlflowClient()
            self._open_run(state)

    def _open_run(self, state: State) -> None:
        run = self._earlier_run(state.get("id"))
        if run is None:
            tags = {"run_dir": self._job.run_dir} | ({"group": self._job.group} if self._job.group else {})
            run = self._client.create_run(self._experiment_id(), run_name=self._job.name, tags=tags)
            state |= {"id": run.info.run_id, "rows": 0}
        else:
            self._client.update_run(run.info.run_id, status="RUNNING")
        self._id = run.info.run_id
        self._metric_names = set(run.data.metrics)
        self._log_config(run.data.params, run.data.tags)

    def place(self) -> str:
        return f"run {self._job.name!r} in {self._client.tracking_uri}"

    def log(self, rows: list[Row], state: State) -> None:
        from mlflow.entities import Metric

        # The time stays the same if these rows are sent again, so that MLflow sees which of them it has.
        now = state.setdefault("sending_at", int(1_000 * time.time()))
        metrics = [
            Metric(self._metric_name(key), float(value), now, int(row["env_steps"]))
            for row in rows
            for key, value in row.items()
            if key != "env_steps"
        ]
        for start in range(0, len(metrics), _MAX_METRICS_AT_ONCE):
            self._log_metrics(metrics[start : start + _MAX_METRICS_AT_ONCE])
        state["env_steps"] = rows[-1]["env_steps"]
        del state["sending_at"]

    def finish(self, ending: Ending, state: State) -> None:
        self.log([{"env_steps": state.get("env_steps", 0), **ending.summary}], state)
        self._client.set_tag(self._id, "status", ending.status)
        self._client.set_terminated(self._id, _STATUSES[ending.status])

    def advice(self) -> str:
        if uri := os.environ.get("MLFLOW_TRACKING_URI"):
            return f"Check the store at {uri}, or unset MLFLOW_TRACKING_URI to track in local files."
        return "Set MLFLOW_TRACKING_URI to use another store."

    def _earlier_run(self, run_id: str | None) -> Any:
        """Return None if the store does not have that run, or no longer."""
        from mlflow.exceptions import MlflowException

        try:
            run = self._client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run and run.info.lifecycle_stage == "active" else None

    def _experiment_id(self) -> str:
        # `mlflow.set_experiment` in the user's program sets the id, so that comes first.
        if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return chosen
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_PROJECT
        experiment = self._client.get_experiment_by_name(name)
        return experiment.experiment_id if experiment else self._client.create_experiment(name)

    def _log_config(self, params: dict[str, str], tags: dict[str, str]) -> None:
        """Parameters cannot be changed, so a key that has changed on resume becomes a tag."""
        from mlflow.entities import Param

        values = {self._accepted(key.replace("/", "_")): text for key, text in _flattened(self._job.config, "")}
        new = [Param(key, text) for key, text in values.items() if key not in params]
        for start in range(0, len(new), _MAX_PARAMS_AT_ONCE):
            self._client.log_batch(self._id, params=new[start : start + _MAX_PARAMS_AT_ONCE])
        for key, text in values.items():
            if text != tags.get(f"resumed.{key}", params.get(key, text)):
                self._client.set_tag(self._id, f"resumed.{key}", text)

    def _log_metrics(self, metrics: list[Any]) -> None:
        """One refused metric fails its whole batch, so the names of such a batch are then sent one by one."""
        from mlflow.exceptions import MlflowException

        metrics = [metric for metric in metrics if metric.key not in self._refused]
        names = list(dict.fromkeys(metric.key for metric in metrics))
        try:
            self._client.log_batch(self._id, metrics=metrics)
        except MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            if len(names) > 1:
                for name in names:
                    self._log_metrics([metric for metric in metrics if metric.key == name])
                return
            # A run that was deleted refuses everything, and that is a failure.
            self._client.set_tag(self._id, "refused_metrics", ", ".join(sorted({*self._refused, *names})))
            self._refused.update(names)

    def _metric_name(self, key: str) -> str:
        """In a folder as the store, each metric is a file. So `loss` and `loss/actor` cannot both keep their names."""
        name = self._accepted(key)
        if name not in self._metric_names and urlparse(self._client.tracking_uri).scheme in ("", "file"):
            if any(name.startswith(f"{other}/") for other in self._metric_names):
                name = name.replace("/", "_")
            elif any(other.startswith(f"{name}/") for other in self._metric_names):
                name += "_"
        self._metric_names.add(name)
        return name

    def _accepted(self, name: str) -> str:
        """Return a name that MLflow takes, and that no other name has got."""
        safe = re.sub(r"[^\w.\- /]", "_", name)[:_MAX_NAME_LENGTH]
        if posixpath.normpath(safe) != safe or safe.startswith((".", "/")):
            safe = re.sub(r"[./]", "_", safe) or "_"
        if self._originals.setdefault(safe, name) == name:
            return safe
        return f"{safe}-{zlib.crc32(name.encode()):08x}"


def _flattened(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Yield each dotted key with its value as text."""
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _flattened(item, f"{key}.{name}" if key else name)
    else:
        yield key, (value if isinstance(value, str) else json.dumps(value))[:_MAX_VALUE_LENGTH]
