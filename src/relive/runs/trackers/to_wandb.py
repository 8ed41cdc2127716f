"""A run in Weights & Biases."""

import os
import secrets
from pathlib import Path

from relive.runs.trackers.connection import Row, State
from relive.runs.trackers.job import DEFAULT_PROJECT, Ending, Job

_OF_ANOTHER_RUN = ("WANDB_SERVICE", "WANDB_RUN_ID", "WANDB_RESUME", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH")
"""Variables that would join this run to one that the user's own program has open."""
_EXIT_CODES = {"finished": 0, "stopped": 0, "failed": 1, "killed": 1}


class WandbRun:
    def __init__(self, job: Job) -> None:
        for name in _OF_ANOTHER_RUN:
            os.environ.pop(name, None)
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self._job = job
        self._files: Path | None = None

    def open(self, state: State) -> None:
        import wandb

        job = self._job
        # What W&B would gather by itself describes this process and not the trainer, or may hold secrets.
        settings = wandb.Settings(
            console="off",
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        run = self._run = wandb.init(
            id=state.setdefault("id", secrets.token_hex(6)),
            resume="allow",
            project=os.environ.get("WANDB_PROJECT") or state.get("project") or DEFAULT_PROJECT,
            entity=os.environ.get("WANDB_ENTITY") or state.get("entity"),
            name=job.name if job.group else os.environ.get("WANDB_NAME") or job.name,
            group=os.environ.get("WANDB_RUN_GROUP") or job.group,
            dir=os.environ.get("WANDB_DIR") or job.run_dir,
            settings=settings,
        )
        self._files = Path(run.dir).parent
        run.config.update(job.config, allow_val_change=True)
        run.define_metric("env_steps")
        run.define_metric("*", step_metric="env_steps")
        goes_on = run.resumed or (run.offline and state.get("project") == run.project)
        if not goes_on:
            state |= {"rows": 0, "next_step": 0}
        state["next_step"] = max(state.get("next_step", 0), run.step)
        if not run.disabled:
            state |= {"project": run.project, "entity": run.entity or None}

    def place(self) -> str:
        if self._run.disabled:
            return "switched off by its own settings."
        return f"offline. Upload it with: wandb sync {self._files}" if self._run.offline else str(self._run.url)

    def log(self, rows: list[Row], state: State) -> None:
        for row in rows:
            # W&B drops a row whose step is not new. After a kill, some env steps come a second time.
            step = max(int(row["env_steps"]), state["next_step"])
            # Names with a leading underscore are W&B's own.
            named = {f"agent/{key}" if key.startswith("_") else key: value for key, value in row.items()}
            self._run.log(named, step=step, commit=True)
            state["next_step"] = step + 1

    def finish(self, ending: Ending, state: State) -> None:
        import wandb

        self._run.summary.update({**ending.summary, "status": ending.status})
        self._run.finish(exit_code=_EXIT_CODES[ending.status])
        wandb.teardown()

    def advice(self) -> str:
        if self._files is None:
            return "Check the connection and `wandb login`, or set WANDB_MODE=offline to track without a server."
        return f"What it has taken so far can be uploaded with: wandb sync {self._files}"
