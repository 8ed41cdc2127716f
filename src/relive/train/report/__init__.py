"""One self-contained HTML page about some runs."""

from relive.train.report.page import write_report

__all__ = ["write_report"]
