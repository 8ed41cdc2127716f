"""How the user's input is refused."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A config, name or file was refused. The command line prints the message and exits with 2."""


class IsAGameError(InputError):
    """What was to be an env is a game of several players."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """Return a sentence with the valid choice nearest to `name`, or with all of them if none is near."""
    by_folded = {choice.casefold(): choice for choice in sorted(choices)}
    if not by_folded:
        return "There are no choices here."
    near = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.6)
    if not near and len(by_folded) > 20:
        near = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0)
    if near:
        return f"Did you mean {by_folded[near[0]]!r}?"
    return f"Choose from: {', '.join(by_folded.values())}."


class NotFiniteError(FloatingPointError, ValueError):
    """A NaN or an infinity came from an env or a loss. The run stops before anything stores it."""
