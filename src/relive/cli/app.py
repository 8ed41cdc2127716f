"""The entry point, and how a failure is shown."""

import errno
import gc
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

import relive
from relive.cli import checking, config_commands, recording, run_commands
from relive.cli.examples import EXAMPLES, FIRST_STEPS, epilog
from relive.cli.options import with_one_seed_per_flag
from relive.cli.quoting import with_single_quotes_read
from relive.cli.symbols import spell_out_missing_symbols
from relive.experiments.launching import process_context

_CANNOT_WRITE = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT, errno.EROFS, errno.ENOTDIR)

app = typer.Typer(
    help="Train a reinforcement-learning agent on your game, watch it play, and export it.",
    epilog=epilog(FIRST_STEPS),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(relive.__version__)
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    # `check` does its work in another process.
    if context.invoked_subcommand != "check" and not {"-h", "--help"} & set(sys.argv):
        if context.invoked_subcommand == "tune" or any(each.startswith("--seeds") for each in sys.argv):
            process_context()  # The runs' own imports then take another core meanwhile.
        relive.train  # noqa: B018  The others need it, and the package's own import is the quick one.
        if not gc.get_freeze_count():
            gc.freeze()  # Collecting the libraries' objects would delay the exit by a second. The user's come later.


_COMMANDS: dict[str, Callable[..., None]] = {
    "check": checking.check,
    "train": config_commands.train,
    "watch": run_commands.watch,
    "eval": run_commands.evaluate,
    "tune": config_commands.tune,
    "report": run_commands.report,
    "export": run_commands.export,
    "control": run_commands.control,
    "record": recording.record,
    "play": run_commands.play,
    "tournament": run_commands.tournament,
    "serve": config_commands.serve,
    "verify": config_commands.verify,
    "list": config_commands.list_choices,
}
for _name, _command in _COMMANDS.items():
    app.command(_name, epilog=epilog(EXAMPLES[_name]))(_command)


def main() -> None:
    """Exit with 0 when done, 2 when the input was refused, and 1 otherwise."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    spell_out_missing_symbols()
    try:
        app(with_one_seed_per_flag(with_single_quotes_read(sys.argv[1:])), prog_name="relive")
    except Exception as error:
        from relive.core.errors import InputError, NotFiniteError

        if isinstance(error, InputError):  # Before the other imports, which may be what was refused.
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2)
        from relive.envs.workers.worker import WorkerError
        from relive.replay.storage.allocation import TooLargeError

        is_refusal = isinstance(error, TooLargeError)
        # A full or read-only disk is no bug either, but an OSError from the user's env needs its traceback.
        cannot_write = isinstance(error, OSError) and error.errno in _CANNOT_WRITE
        if not (is_refusal or cannot_write or isinstance(error, NotFiniteError | WorkerError)):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if is_refusal else 1)
