"""The `relive` command. Each subcommand imports what it needs only when it runs, so that help is quick."""

from relive.cli.app import main

__all__ = ["main"]
