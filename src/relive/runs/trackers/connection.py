"""What a tracker's library has to do for the sender."""

from typing import Any, Protocol

from relive.runs.trackers.job import Ending

Row = dict[str, float]
State = dict[str, Any]
"""Is kept in the run folder, so that a resumed run finds its tracker run again."""


class Connection(Protocol):
    """One run of one tracker. Any call may raise or hang. One that raised is made again later."""

    def open(self, state: State) -> None:
        """Continue the tracker run that `state` names. Failing that, create one, and start `state` afresh."""

    def place(self) -> str:
        """Say where the user finds the run."""

    def log(self, rows: list[Row], state: State) -> None:
        """Send rows of `metrics.jsonl`."""

    def finish(self, ending: Ending, state: State) -> None:
        """Send the summary and the status, and close the run."""

    def advice(self) -> str:
        """Say what the user can do about a failure at this point."""
