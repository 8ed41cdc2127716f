"""Shortens what Numba says about a line that it cannot compile."""

import linecache
import re
from types import FunctionType

from relive.core.errors import InputError
from relive.envs.compiled.batch import SWITCH

_PLACE = re.compile(r'File "([^"]+)", line (\d+)|(?: at|Raised from) (.+?) \((\d+)(?::\d+)?\)')
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ADVICE = {
    r"Unknown attribute 'choice' of type NumPyRandom": "Index with self.np_random.integers(0, len(options)) instead.",
    r"Unknown attribute '\w+' of type Self": "Outside a method, only the env's numbers and arrays can be used.",
    r"Cannot unify|Can't unify": "A variable, and what a function returns, must have one type on every path.",
    r"Untyped global name 'super'": "Call the parent's method as Parent.method(self, ...).",
    r"Untyped global name": "Rules can use functions, and constants that are numbers, tuples or NumPy arrays.",
    r"setitem\(readonly": "An array outside the env is a constant. Keep what changes in an attribute.",
    r"^self\.|^Seeds": "",
}
_USUAL_ADVICE = "Rules can use numbers, tuples, NumPy arrays, math, and the part of NumPy that Numba supports."


def explain(error: Exception, env_name: str, rule: FunctionType) -> InputError:
    """Return an error with the file, the line, the problem and advice."""
    text = _COLOUR.sub("", str(error))
    path, line = _place(error, text, rule)
    problem = _problem(text) or type(error).__name__
    advice = next((advice for pattern, advice in _ADVICE.items() if re.search(pattern, problem)), _USUAL_ADVICE)
    source = linecache.getline(path, line).strip()
    lines = [f"Cannot compile {env_name}: {path}, line {line}", source and f"    {source}", problem, advice]
    return InputError("\n".join([*filter(None, lines), f"To run the rules as plain Python, set {SWITCH}=0."]))


def _place(error: Exception, text: str, rule: FunctionType) -> tuple[str, int]:
    """Return the innermost place in the user's code."""
    if location := getattr(error, "location", None):
        return location.filename, location.line
    for match in _PLACE.finditer(text):
        path, line = filter(None, match.groups())
        if not re.search(r"[\\/]numba[\\/]|^unknown|^<string>$", path):
            return path, int(line)
    return rule.__code__.co_filename, rule.__code__.co_firstlineno


def _problem(text: str) -> str:
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in ")]
    if lines and lines[0].startswith("No implementation of function"):
        call = next((line for line in lines if line.startswith(">>>")), lines[0])
        return f"Numba does not support {call.removeprefix('>>> '):.200}."
    return re.sub(r", defined at .*|\. Raised from .*", ".", lines[0])[:300] if lines else ""
