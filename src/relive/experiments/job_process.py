"""The process in which one job runs."""

import _thread
import os
import signal
import sys
import threading
import warnings
from collections.abc import Mapping
from contextlib import closing, suppress
from multiprocessing.connection import Connection

from relive.core.cores import limited_cores
from relive.envs.workers.shipping import register_specs
from relive.envs.workers.worker_main import kill_descendants
from relive.experiments.jobs import Job, Message, Note, Status, Stopped

OUTPUT_FILE = "output.log"


def serve(job: Job, cores: int, environment: Mapping[str, str], connection: Connection) -> None:
    """Run the job and send its messages. Anything that comes back asks it to stop."""
    from relive.experiments.training import run_job  # A Ray actor starts jobs too, and has no use for torch.
    from relive.train.interrupts import Interrupts

    os.environ.clear()
    os.environ.update(environment)
    register_specs(job.env_specs)
    _send_output_to_file(job)
    interrupts, sending = Interrupts(), threading.Lock()

    def send(message: Message) -> None:
        with sending, suppress(OSError):  # Without a parent, `_follow_parent` is about to end this process.
            connection.send(message)

    def follow_parent() -> None:
        try:
            while connection.recv():
                if not interrupts.requested:  # A second signal would mean "do not save".
                    _thread.interrupt_main(signal.SIGTERM)
        except (EOFError, OSError):
            # The parent was killed. Whoever resumes its work will need the run folder.
            kill_descendants(os.getpid())
            os._exit(1)

    own_id = os.getpid()
    show_warning = warnings.showwarning

    def forward_warning(message: Warning | str, *details: object, **named: object) -> None:
        show_warning(message, *details, **named)  # type: ignore[arg-type]
        if os.getpid() == own_id:  # Not a fork that probes the env.
            send(Note(str(message)))

    warnings.showwarning = forward_warning
    try:
        messages = run_job(job, lambda line: send(Status(line)))
        with interrupts.listening(), limited_cores(cores), closing(messages):
            threading.Thread(target=follow_parent, daemon=True).start()
            for message in messages:
                send(message)
    except KeyboardInterrupt:
        send(Stopped())


def _send_output_to_file(job: Job) -> None:
    """What several games print would be unreadable in one terminal."""
    job.folder.mkdir(parents=True, exist_ok=True)
    with (job.folder / OUTPUT_FILE).open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
