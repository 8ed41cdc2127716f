"""Finds the code and files that a stored config names, after the folder that holds them and the run has moved."""

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from relive.config.layers import FILE_KEYS
from relive.config.loading import code_references


def relocated(sections: dict[str, Any], stored_in: Path) -> dict[str, Any]:
    """Return the config with each absolute path that leads nowhere replaced by its like above the file `stored_in`."""
    above = list(stored_in.resolve().parents)[:-1]  # The root is no project's folder.
    references = {each: _moved_reference(each, above) for each in code_references(sections)}
    moved: dict[str, Any] = _replaced(sections, references)
    for section, key in FILE_KEYS:
        if isinstance(path := moved.get(section, {}).get(key), str):
            moved[section][key] = _moved_file(path, above)
    if "code_paths" in moved:
        modules = [_module_of(reference) for reference in references]
        folders = (found for each in moved["code_paths"] for found in _moved_folders(str(each), modules, above))
        moved["code_paths"] = list(dict.fromkeys(folders))
    return moved


def _moved_file(path: str, above: list[Path]) -> str:
    if os.path.exists(path):
        return path
    return next((str(place) for place in _places(path, above) if os.path.exists(place)), path)


def _moved_reference(reference: str, above: list[Path]) -> str:
    module = _module_of(reference)
    return _moved_file(module, above) + reference.removeprefix(module) if module.endswith(".py") else reference


def _moved_folders(folder: str, modules: list[str], above: list[Path]) -> list[str]:
    """A renamed folder is known by the code that it holds, and one inside it by its name."""
    if _holds(Path(folder), modules):
        return [folder]
    same_name = (place for place in _places(folder, above) if os.path.isdir(place))
    # A package that is named as the old folder was is code itself, and no place to look for code.
    by_name = next((place for place in same_name if not _holds(place.parent, _inside(place.name, modules))), None)
    if os.path.isdir(folder):
        by_name = Path(folder)
    by_content = next((place for place in above if _holds(place, modules)), None)
    return [str(place) for place in (by_name, by_content) if place is not None] or [folder]


def _places(path: str, above: list[Path]) -> Iterator[Path]:
    """Yield each ending of an absolute path under each folder, the nearest folder and the longest ending first."""
    old = PureWindowsPath(path)  # It reads either kind of separator.
    if old.root:
        yield from (folder.joinpath(*old.parts[start:]) for folder in above for start in range(1, len(old.parts)))


def _holds(folder: Path, modules: list[str]) -> bool:
    for module in modules:
        stem = module.replace(".", "/")
        files = [module] if module.endswith(".py") else [f"{stem}.py", f"{stem}/__init__.py"]
        if any(not os.path.isabs(file) and os.path.isfile(folder / file) for file in files):
            return True
    return False


def _inside(package: str, modules: list[str]) -> list[str]:
    return [module for module in modules if module.replace("/", ".").split(".")[0] == package]


def _module_of(reference: str) -> str:
    """Return the `module` or `file.py` of `module:Name`, or of an entry of `imports`."""
    return reference if reference.endswith(".py") else reference.rsplit(":", 1)[0]


def _replaced(value: Any, texts: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {_replaced(key, texts): _replaced(item, texts) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, texts) for item in value]
    return texts.get(value, value) if isinstance(value, str) else value
