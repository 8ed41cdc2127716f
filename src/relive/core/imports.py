"""Find the user's own code by name. Every name in a config is imported here, so trust is decided here."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

from relive.core.errors import InputError, suggest

_ALLOWED: ContextVar[frozenset[str] | None] = ContextVar("allowed_imports", default=None)


@contextmanager
def imports_limited(*, trust: bool, allowed: Iterable[str] = ()) -> Iterator[None]:
    """Unless `trust` is set, refuse every import by name inside the block, except those in `allowed`."""
    token = _ALLOWED.set(None if trust else frozenset(allowed))
    try:
        yield
    finally:
        _ALLOWED.reset(token)


def import_module(name: str, reference: str | None = None) -> ModuleType:
    """Import `package.module` or `path/to/file.py`; a relative file is also looked for on `sys.path`.

    `reference` is the whole `module:Name` as it was written, if the name comes from one.
    """
    allowed = _ALLOWED.get()
    if allowed is not None and (reference or name) not in allowed:
        raise InputError(
            f"This run needs its own code ({reference or name}), and importing that runs it. "
            "If you trust it, pass --trust, or trust=True in Python."
        )
    if name.endswith(".py"):
        return _import_file(name)
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is neither a module name nor a .py file.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(f"Cannot import {name!r}: {error}.") from error


def import_object(reference: str) -> Any:
    """Return what `package.module:Name` or `path/to/file.py:Name` refers to."""
    module_name, _, attribute = reference.rpartition(":")
    if not module_name or not attribute:
        raise InputError(f"Expected 'module:Name' or 'file.py:Name', got {reference!r}.")
    module = import_module(module_name, reference)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        public = (name for name in vars(module) if not name.startswith("_"))
        raise InputError(f"{module_name} has no {attribute!r}. {suggest(attribute, public)}") from None


@contextmanager
def requiring_extra(extra: str) -> Iterator[None]:
    """Say how to install an optional dependency whose import fails inside the block."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}. {how_to_install(extra)}", name=error.name) from None


def how_to_install(extra: str) -> str:
    return f"In a checkout of relive, run: pip install '.[{extra}]'"


def _import_file(name: str) -> ModuleType:
    candidates = (Path(folder, name) for folder in (*sys.path, "."))
    path = next((path.resolve() for path in candidates if path.is_file()), None)
    if path is None:
        raise InputError(f"Cannot find the file {name!r}.")
    # Under its own name it is the module that `import` gives too, so that it runs only once.
    module_name = path.stem
    if _origin(module_name) != path:
        module_name = f"_relive_user_{crc32(bytes(path)):08x}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[module_name]
            raise
    return sys.modules[module_name]


def _origin(module_name: str) -> Path | None:
    spec = importlib.util.find_spec(module_name) if module_name.isidentifier() else None
    return Path(spec.origin).resolve() if spec and spec.origin else None
