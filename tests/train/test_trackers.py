"""`train.trackers`, with the real libraries: W&B offline, and MLflow on local files or on loopback."""

import io
import json
import os
import socket
import struct
import sys
import tempfile
import threading
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import psutil
import pytest
from filelock import FileLock, Timeout

from relive import InputError, Trainer, load_config
from relive.runs.trackers import processes, sender
from relive.runs.trackers.description import name_and_group, without_secrets
from relive.runs.trackers.job import Ending, Job
from tests.train.helpers import rows_of, trainer

SHORT = {"train__total_timesteps": 200, "train__log_interval": 50, "train__eval_interval": 100}
FINISHED = Ending("finished", {})


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """No account of this machine is used, and neither library reports home."""
    monkeypatch.chdir(tmp_path)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("WANDB_", "MLFLOW_"))}
    kept |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    kept |= {f"WANDB_{name}_DIR": str(tmp_path / "home") for name in ("CONFIG", "CACHE", "DATA")}
    with mock.patch.dict(os.environ, kept | {"NO_PROXY": "127.0.0.1"}, clear=True):
        yield


def wandb_records(file):
    """Read a .wandb file: after a header, records in chunks that never cross a block of 32 KiB."""
    record_type = pytest.importorskip("wandb.proto.wandb_internal_pb2").Record
    content, position, record = file.read_bytes(), 7, b""
    while position < len(content):
        if (left := -position % 2**15) < 7:
            position += left
        _checksum, length, kind = struct.unpack_from("<IHB", content, position)
        record += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # A whole record, or its last chunk.
            yield record_type.FromString(record)
            record = b""


def wandb_sittings(run_dir):
    """Return the run record, the rows, the config and the summary of each time that the run trained."""

    def as_dict(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    sittings = []
    for file in sorted(run_dir.glob("wandb/offline-run-*/*.wandb")):
        records = list(wandb_records(file))
        run = next(record.run for record in records if record.HasField("run"))
        rows = [as_dict(record.history.item) for record in records if record.HasField("history")]
        config = as_dict(item for record in records for item in record.config.update)
        summary = as_dict(item for record in records for item in record.summary.update)
        sittings.append((run, rows, config, summary))
    return sittings


def history(client, run, key):
    return sorted((metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, key))


def test_both_get_the_whole_run_and_leave_the_users_own_run_alone(tmp_path):
    pytest.importorskip("wandb")
    mlflow = pytest.importorskip("mlflow")
    os.environ |= {"WANDB_PROJECT": "games", "WANDB_RUN_ID": "theirs", "MLFLOW_EXPERIMENT_NAME": "games"}
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path / 'mlflow.db'}"
    folder, lines = tmp_path / "sweep/seed-3", []
    with mlflow.start_run(run_name="theirs") as theirs:
        run = trainer(folder, train__trackers=["WandB", "mlflow"], **SHORT)
        run.show_tracker = lines.append
        run.train()
        assert not run.has_lost_tracker
        assert mlflow.active_run().info.run_id == theirs.info.run_id
        client = mlflow.MlflowClient()
        found = {each.info.run_name: each for each in client.search_runs([theirs.info.experiment_id])}
    assert (found["theirs"].info.status, found["theirs"].data.metrics) == ("RUNNING", {})
    rows, ours = rows_of(folder), found["sweep/seed-3"]
    best = max(row.get("eval/mean_return", 0) for row in rows)
    assert (ours.info.status, ours.data.tags["group"], ours.data.metrics["best/score"]) == ("FINISHED", "sweep", best)
    assert (ours.data.params["agent.hidden"], ours.data.params["env.id"]) == ("[32]", "CartPole-v1")
    for key in {key for row in rows for key in row} - {"env_steps"}:
        assert history(client, ours, key) == [(row["env_steps"], row[key]) for row in rows if key in row]
    assert any("wandb sync" in line for line in lines)

    # The resumed run finds its project by itself, and the key may change.
    del os.environ["WANDB_PROJECT"]
    with trainer(folder, resume=True, train__trackers="wandb", train__total_timesteps=400) as run:
        next(run.steps())
    (first, before, _, summary), (second, after, config, last_summary) = wandb_sittings(folder)
    assert first.run_id == second.run_id != "theirs"
    assert (second.project, second.run_group, second.display_name) == ("games", "sweep", "sweep/seed-3")
    assert [{key: row[key] for key in row if key[0] != "_"} for row in before + after] == rows_of(folder)
    assert [row["_step"] for row in before + after] == [50, 100, 150, 200, 250]
    assert (summary["status"], summary["best/score"], last_summary["status"]) == ("finished", best, "stopped")
    assert config["train"]["total_timesteps"] == 400


@pytest.fixture
def send(tmp_path, monkeypatch):
    """Runs MLflow's sender in this process, which spares its imports. Returns what it tells the trainer."""
    pytest.importorskip("mlflow")
    monkeypatch.setattr(sender, "_redirect_output", lambda file: None)
    os.environ["MLFLOW_TRACKING_URI"] = (tmp_path / "store").as_uri()

    def run(rows, earlier_rows=0, config=None, ending=FINISHED, patience=60):
        (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        job = Job("mlflow", str(tmp_path), earlier_rows, "run", None, config or {"name": "run"}, patience)
        its = sender.Sender(job, told := io.StringIO())
        its.await_ending(io.StringIO(json.dumps(asdict(ending)) if ending else ""))
        sending = threading.Thread(target=its.send, daemon=True)
        sending.start()
        its.watch(sending)
        its._lock.release(force=True)
        return [json.loads(line) for line in told.getvalue().splitlines()]

    return run


def only_run():
    client = sys.modules["mlflow"].MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("relive").experiment_id])
    return client, run


def steps(*values):
    return [{"env_steps": 10 * number, "loss": value} for number, value in enumerate(values, 1)]


def test_a_killed_run_goes_on_in_the_same_mlflow_run(send):
    send(steps(1, 2, 3), config={"train": {"total_timesteps": 100}}, ending=None)
    assert only_run()[1].info.status == "KILLED"
    # The checkpoint was at step 20, so step 30 comes again.
    send(steps(1, 2, 5, 6), earlier_rows=2, config={"train": {"total_timesteps": 200}})
    client, run = only_run()
    assert history(client, run, "loss") == [(10, 1), (20, 2), (30, 3), (30, 5), (40, 6)]
    assert (run.info.status, run.data.tags["resumed.train.total_timesteps"]) == ("FINISHED", "200")
    client.delete_run(run.info.run_id)
    send(steps(1, 2, 5, 6), earlier_rows=4)
    assert history(*only_run(), "loss") == [(10, 1), (20, 2), (30, 5), (40, 6)]


def test_a_local_store_is_set_up_under_a_lock(send, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    client_class, found_locked = sys.modules["mlflow"].MlflowClient, []
    create_run = client_class.create_run

    def tries_the_lock(self, *arguments, **options):
        (file,) = tmp_path.glob("relive-mlflow-*.lock")
        with pytest.raises(Timeout):
            FileLock(file).acquire(timeout=0)
        found_locked.append(file)
        return create_run(self, *arguments, **options)

    monkeypatch.setattr(client_class, "create_run", tries_the_lock)
    send(steps(1))
    assert found_locked


def test_names_that_mlflow_refuses_lose_nothing_else(send):
    odd = {"info/hp (%)": 1, "info/hp [%]": 2, "../up": 3, "x" * 300: 4, "a": 5, "a/b": 6, "loss": 7, "done": True}
    told = send([{"env_steps": 10, **odd}], config={"env": {"kwargs": {"(0, 1)": "y" * 9_000, "a/b": 1, "a": 2}}})
    run = only_run()[1]
    assert "done" in told[-1]
    assert sorted(run.data.metrics.values()) == [1, 1, 2, 3, 4, 5, 6, 7]
    assert (run.data.metrics["a_b"], len(run.data.params)) == (6, 3)


def test_rows_that_fail_once_are_sent_again_and_a_refused_metric_is_left_out(send, monkeypatch):
    client_class = sys.modules["mlflow"].MlflowClient
    log_batch, faults = client_class.log_batch, [OSError("The disk is away.")]

    def flaky(self, run_id, metrics=(), **others):
        if metrics and faults:
            raise faults.pop()
        if any(metric.key == "odd" for metric in metrics):
            raise sys.modules["mlflow"].MlflowException.invalid_parameter_value("This server takes no such metric.")
        return log_batch(self, run_id, metrics, **others)

    monkeypatch.setattr(client_class, "log_batch", flaky)
    assert not any("problem" in message for message in send([row | {"odd": 0} for row in steps(1, 2)]))
    assert not faults
    assert only_run()[1].data.tags["refused_metrics"] == "odd"
    assert history(*only_run(), "loss") == [(10, 1), (20, 2)]


@pytest.mark.parametrize("is_listening", [False, True], ids=["down", "hanging"])
def test_a_server_that_fails_is_named_without_its_password(is_listening, send):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        os.environ["MLFLOW_TRACKING_URI"] = f"http://me:hunter2@127.0.0.1:{server.getsockname()[1]}"
        others = set(threading.enumerate())
        (told,) = send(steps(1), patience=0.5 if is_listening else 60)
    for thread in set(threading.enumerate()) - others:  # It must not see the next test's store.
        thread.join(10)
    assert ("has not answered" in told["problem"]) == is_listening
    assert "MLFLOW_TRACKING_URI" in told["problem"]
    assert "hunter2" not in told["problem"]


@pytest.mark.parametrize(
    ("library", "cause"),
    [
        ("input('Paste an API key: ')", "EOFError.*wandb login"),
        ("import os; os._exit(9)", "ended too soon"),
        ("import time; time.sleep(600)", "has not answered"),
        (None, r"not installed.*\[wandb\]"),
    ],
    ids=["prompt", "crash", "hang", "missing"],
)
def test_a_library_that_fails_costs_one_warning_and_nothing_else(library, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "PATIENCE_SECONDS", 0.5 if "answered" in cause else 60)
    if library is None:
        monkeypatch.setitem(sys.modules, "wandb", None)
    else:
        (tmp_path / "wandb.py").write_text(library)
        monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UserWarning, match=cause) as caught:
        trainer("run", train__trackers=["wandb"], **SHORT).train()
    assert len([each for each in caught if "Weights & Biases" in str(each.message)]) == 1
    assert [row["env_steps"] for row in rows_of(Path("run"))] == [50, 100, 150, 200]
    assert not [child for child in psutil.Process().children() if "relive.runs.trackers.sender" in child.cmdline()]


def test_trackers_hear_of_a_failure_and_of_no_secret(monkeypatch):
    told = []
    monkeypatch.setattr(processes._Process, "start", lambda self: told.append(self._job) or True)
    monkeypatch.setattr(processes._Process, "end", lambda self, ending: told.append(ending))
    monkeypatch.setattr(processes._Process, "wait", lambda self, deadline: None)
    spaces = {"observation_space": {"type": "box", "shape": [1]}, "action_space": {"type": "discrete", "n": 2}}
    server = {"port": 0, "token": "hunter2hunter2hunter2", **spaces}
    run = Trainer({"agent": "dqn", "server": server, "train": {"trackers": "mlflow"}}, "run")
    monkeypatch.setattr(run, "_run_to_next_report", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run.train()
    assert told[0].config["server"]["port"] == 0
    assert "hunter2" not in str(told)
    assert told[1].status == "failed"
    kwargs = {"API-Key": "k", "auth": {"user": ["u"]}, "url": "ws://a:b@host/c", "num_tokens": 5, "author": "Ada"}
    hidden = {"API-Key": "<hidden>", "auth": {"user": ["<hidden>"]}, "url": "ws://<hidden>@host/c"}
    assert without_secrets(kwargs) == kwargs | hidden


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"db_pwd": 1234, "env_vars": {"HOME": "x"}}, {"db_pwd": "<hidden>", "env_vars": {"HOME": "<hidden>"}}),
        (["game", "--api-key=k", "--level=2"], ["game", "--api-key=<hidden>", "--level=2"]),
        ("ws://a:b@c@host/d?token=t&room=1", "ws://<hidden>@host/d?token=<hidden>&room=1"),
    ],
)
def test_secrets_inside_values_are_hidden(given, sent):
    assert without_secrets(given) == sent


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("runs/snake", ("snake", None)),
        ("runs/study/trials/7", ("study/trial-7", "study")),
        ("runs/study/finals/trial-7-seed-1", ("study/trial-7-seed-1", "study")),
    ],
)
def test_runs_of_one_study_form_a_group(folder, expected):
    assert name_and_group(Path(folder)) == expected


def test_a_misspelt_tracker_is_refused():
    with pytest.raises(InputError, match=r"train\.trackers.*wandb or mlflow.*wand"):
        load_config("debug", {"train.trackers": ["wand"]})
