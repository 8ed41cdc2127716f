"""Writes docs/api.md from the `__all__` lists, with each name's signature and the opening of its docstring."""

import ast
import inspect
import textwrap
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from types import ModuleType

from pydantic import BaseModel

PAGE = Path(__file__).with_name("api.md")
MODULES = (
    "relive",
    "relive.train",
    "relive.train.report",
    "relive.replay",
    "relive.envs",
    "relive.envs.suika",
    "relive.agents",
    "relive.nets",
    "relive.league",
    "relive.remote",
    "relive.integrations.sb3",
    "relive.integrations.minari",
    "relive.integrations.onnx",
    "relive.core",
)
"""The public modules."""


def render() -> str:
    modules = list(map(import_module, MODULES))
    parts = [
        "# API reference",
        "`make docs` generates this page. A class lists the documented members that it adds to its public bases. "
        "In shapes, N counts streams, B the rows of a batch, T time steps, A actions and C continuous actions. "
        "A buffer's `**options` are in [Replay](replay.md), and an agent's are those of `BaseAgent`.",
        " · ".join(f"[{module.__name__}](#{module.__name__.replace('.', '')})" for module in modules),
    ]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    shown: dict[int, str] = {}
    for module in modules:
        parts += [f"## {module.__name__}", _opening(module.__doc__)]
        repeated = []
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            if id(value) in shown:
                repeated.append(f"`{name}` is `{shown[id(value)]}`")
            else:
                shown[id(value)] = f"{module.__name__}.{name}"
                parts += [f"### {name}", *_entry(module, name, public)]
        parts.append("; ".join(repeated) + "." if repeated else "")
    return "\n\n".join(filter(None, parts)) + "\n"


def description(module: ModuleType, name: str) -> str:
    """Return the opening of a public name's own docstring, or of the string below its assignment."""
    value = getattr(module, name)
    if _is_definition(value):
        return _opening(ast.get_docstring(_definition(value)))
    tree = ast.parse(inspect.getsource(module))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return description(import_module(node.module), name)
    return _documented_assignments(tree.body).get(name, "")


def _entry(module: ModuleType, name: str, public: list[object]) -> list[str]:
    value, text = getattr(module, name), description(module, name)
    if not _is_definition(value):
        return [text]
    if not inspect.isclass(value):
        return [f"`{name}({_arguments(_definition(value))})`", text]
    if issubclass(value, BaseModel):
        return [text, "Its keys are in the [config reference](config.md)."]
    base = next((each for each in value.__mro__[1:] if each in public), None)
    own_classes = [each for each in value.__mro__ if _is_definition(each) and not (base and issubclass(base, each))]
    members: dict[str, str] = {}
    for cls in reversed(own_classes):
        members |= _members(_definition(cls))
    call = f"`{name}({_constructor_arguments(value)})`" + (f", derived from `{base.__name__}`" if base else "")
    return [call, text, "\n".join(f"- {line}" for line in members.values())]


def _members(cls: ast.ClassDef) -> dict[str, str]:
    lines = {name: f"`{name}`: {text}" for name, text in _documented_assignments(cls.body).items()}
    for node in cls.body:
        if isinstance(node, ast.FunctionDef) and (text := _opening(ast.get_docstring(node))):
            is_property = any(ast.unparse(each).endswith("property") for each in node.decorator_list)
            lines[node.name] = f"`{node.name}{'' if is_property else f'({_arguments(node)})'}`: {text}"
    return {name: line for name, line in lines.items() if not name.startswith("_")}


def _constructor_arguments(cls: type) -> str:
    if _is_definition(cls.__init__) and cls.__init__.__code__.co_filename.endswith(".py"):
        return _arguments(_definition(cls.__init__))
    return ", ".join(getattr(cls, "_fields", None) or getattr(cls, "__dataclass_fields__", ()))


def _arguments(function: ast.FunctionDef) -> str:
    """Return the arguments with their defaults as they are written, which no library's version can change."""
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return ", ".join(part for part in ast.unparse(function.args).split(", ") if part not in ("self", "cls"))


def _documented_assignments(body: list[ast.stmt]) -> dict[str, str]:
    found = {}
    for node, below in pairwise(body):
        is_text = isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant)
        if isinstance(node, ast.Assign | ast.AnnAssign) and is_text and isinstance(below.value.value, str):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            found[ast.unparse(target)] = _opening(below.value.value)
    return found


def _is_definition(value: object) -> bool:
    return (inspect.isclass(value) or inspect.isfunction(value)) and (value.__module__ or "").startswith("relive.")


def _definition(value: type) -> ast.ClassDef | ast.FunctionDef:
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _opening(docstring: str | None) -> str:
    return " ".join(inspect.cleandoc(docstring or "").split("\n\n")[0].split())


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
