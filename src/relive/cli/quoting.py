"""Quotes as the user's shell reads them. cmd.exe knows only double quotes."""

import os
import re
import shlex
import sys

_OPENS_A_QUOTE = re.compile(r"(?P<flag>--[\w-]+=)?(?P<key>[\w.]+=(?='[\[{]))?'(?P<rest>.*)", re.DOTALL)


def quoted(path: os.PathLike[str] | str) -> str:
    """Return `path` as it must be typed in a command."""
    text = os.fspath(path)
    if sys.platform == "win32":
        return text if re.fullmatch(r"[\w.:\\/-]+", text) else f'"{text}"'
    return shlex.quote(text)


def with_single_quotes_read(arguments: list[str]) -> list[str]:
    """On Windows, join and unquote what cmd.exe has left of `--set 'agent.hidden=[64, 64]'`."""
    if sys.platform != "win32":
        return arguments
    read, remaining = [], list(arguments)
    while remaining:
        argument = remaining.pop(0)
        if opening := _OPENS_A_QUOTE.fullmatch(argument):
            words = [opening["rest"], *remaining]
            last = next((index for index, word in enumerate(words) if word.endswith("'")), None)
            if last is not None:
                argument = (opening["flag"] or "") + (opening["key"] or "") + " ".join(words[: last + 1])[:-1]
                del remaining[:last]
        read.append(argument)
    return read
