"""One self-contained HTML page about some runs."""

from relive.runs.report.page import write_report

__all__ = ["write_report"]
