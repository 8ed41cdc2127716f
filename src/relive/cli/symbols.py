"""Spells out the symbols that a terminal or a log file cannot hold."""

import codecs
import sys

_SPELLED = {"→": "->", "×": "x", "±": "+/-", "−": "-", "–": "-", "…": "...", "α": "alpha", "β": "beta", "γ": "gamma"}
_SPELLED |= {"λ": "lambda", "τ": "tau", "δ": "delta", "µ": "u", "≈": "~", "≥": ">=", "≤": "<="}
_HANDLER = "relive-spell"


def spell_out_missing_symbols() -> None:
    """From now on, stdout and stderr print `->` for an arrow that they cannot encode, and so on."""
    codecs.register_error(_HANDLER, _spelled)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors=_HANDLER)


def _spelled(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_SPELLED.get(symbol, "?") for symbol in error.object[error.start : error.end]), error.end
