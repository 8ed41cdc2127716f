"""Reads YAML, JSON and TOML as people save them, and writes YAML."""

import io
import json
import re
import tomllib
import unicodedata
from collections.abc import Sequence
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from relive.core.errors import InputError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2**18, 32, 20_000

_WORDS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)+([eE][-+]?\d+)?")
_SPLIT_NUMBER = re.compile(r"\d+([eE][-+]?\d+)?")
_COMMA_ADVICE = "Write a decimal point, as in 0.5, and no commas in a number; quote it if it is text"
_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000]"
_ODD_SPACE_BY_A_KEY = re.compile(
    rf"""^[ \t-]*{_ODD_SPACE}|(^|[{{,])[ \t-]*[\w.]+ *({_ODD_SPACE}+ *[:=]|[:=] *{_ODD_SPACE})"""
)
_PLAIN_TAGS = ("str", "int", "float", "bool", "null", "timestamp", "value")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 1024} KiB, the limit for a config.")
    try:
        # This looks at the byte order mark, or else at where the zero bytes are.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        if b"\0" in data:
            raise InputError(f"{path} is not a text file: {error.reason}.") from None
        text = data.decode("cp1252", "replace")  # What older Windows editors save.
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_file(path: Path, text: str) -> dict[str, Any]:
    _refuse_odd_spaces(path, text)
    if text.lstrip().startswith("```"):
        raise InputError(f"{path} starts with a Markdown fence. Remove the lines of ```.")
    try:
        if path.suffix.lower() == ".toml":
            data = tomllib.loads(text)
        elif path.suffix.lower() == ".json" and text.strip():
            data = json.loads(text, object_pairs_hook=lambda pairs: _unique(pairs, path, text))
        else:
            data = parse_yaml(text, str(path))
        _check_depth(data, path)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        before = text[: error.pos].rstrip()
        if before.endswith(",") and text[error.pos :].startswith(("}", "]")):
            line = before.count("\n") + 1
            raise InputError(f"{path}, line {line}: JSON allows no trailing comma. Remove it.") from None
        cause = "JSON allows no comments" if text[error.pos :].startswith(("//", "/*", "#")) else error.msg
        raise InputError(f"{path}, line {error.lineno}: {cause}.") from None
    except RecursionError:
        raise InputError(f"{path} is nested deeper than {MAX_DEPTH} levels.") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from None
    if not isinstance(data, dict | None):
        raise InputError(f"{path}: expected sections such as `env:` and `agent:`, got {data!r:.60}.")
    return data or {}


def parse_yaml(text: str, name: str) -> Any:
    """Read YAML 1.2, where `2e-5` is a number, but take a plain yes, no, on or off as a boolean too."""
    return deepcopy(_parsed_yaml(text, name))


@lru_cache(maxsize=32)
def _parsed_yaml(text: str, name: str) -> Any:
    """Parsing is slow, and a process may read the same preset many times."""
    try:
        depth = 0
        for count, event in enumerate(YAML(typ="safe", pure=True).parse(text)):
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            if depth > MAX_DEPTH or count > 3 * MAX_VALUES:
                raise _too_big(name)
        yaml = YAML(typ="safe", pure=True)
        root = yaml.compose(text)
        return None if root is None else _Builder(yaml, name).build(root, 0)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = "a tab is used where YAML needs spaces" if "'\\t'" in str(error.problem) else error.problem
        raise InputError(f"{name}, line {mark.line + 1}: {cause}.") from None
    except YAMLError as error:
        raise InputError(f"{name}: {str(error).splitlines()[0]}.") from None


def find_line(text: str, path: Sequence[Any]) -> int:
    """Return the line on which the last key of `path` most likely stands, in any of the formats."""
    position, text = 0, re.sub(r"(?m)(^|\s)#.*", r"\1", text)
    for key in path:
        match = re.compile(rf"(?<![\w-]){re.escape(str(key))}[\"']?\s*[:=\].]", re.IGNORECASE).search(text, position)
        position = match.start() if match else position
    return text.count("\n", 0, position) + 1


def to_yaml(data: dict[str, Any]) -> str:
    yaml, out = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style = _Representer, False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(data, out)
    return out.getvalue()


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> Any:
        is_ambiguous = text.lower() in _WORDS or _DECIMAL_COMMA.fullmatch(text)
        style = '"' if re.search(_ODD_SPACE, text) else "'" if is_ambiguous else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)


class _Builder:
    """Turns nodes into plain data, counting each alias every time that it is expanded."""

    def __init__(self, yaml: Any, name: str) -> None:
        self._constructor, self._name, self._values = yaml.constructor, name, 0

    def build(self, node: Any, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            raise _too_big(self._name)
        kind = str(node.tag).removeprefix("tag:yaml.org,2002:")
        if kind not in (*_PLAIN_TAGS, "map", "seq"):
            raise self._refusal(node, f"the tag {node.tag} is not supported")
        if isinstance(node, MappingNode):
            return self._mapping(node, depth)
        if not isinstance(node, ScalarNode):
            return [self.build(item, depth + 1) for item in node.value]
        if kind in ("str", "timestamp", "value"):
            if not node.style and _DECIMAL_COMMA.fullmatch(node.value):
                raise self._refusal(node, f"{node.value} is ambiguous. {_COMMA_ADVICE}")
            return node.value if node.style else _WORDS.get(node.value.lower(), node.value)
        try:
            return self._constructor.construct_object(node)
        except (ValueError, KeyError):
            raise self._refusal(node, f"{node.value!r:.40} is no {kind}") from None

    def _mapping(self, node: Any, depth: int) -> dict[Any, Any]:
        merged: dict[Any, Any] = {}
        own: dict[Any, Any] = {}
        for key_node, value_node in node.value:
            value = self.build(value_node, depth + 1)
            if not isinstance(key_node, ScalarNode):
                own[self._tuple_key(key_node, depth + 1)] = value
                continue
            if str(key_node.tag).endswith(":merge"):
                for part in value if isinstance(value, list) else [value]:
                    if not isinstance(part, dict):
                        raise self._refusal(key_node, "`<<` merges only mappings")
                    merged = part | merged
                continue
            if node.flow_style and value is None and _SPLIT_NUMBER.fullmatch(key_node.value):
                raise self._refusal(key_node, f"a comma splits a number before {key_node.value}. {_COMMA_ADVICE}")
            key = self.build(key_node, depth + 1) if str(key_node.tag).endswith(":int") else key_node.value
            if key in own:
                raise self._refusal(key_node, f"duplicate key {key!r}")
            own[key] = value
        return merged | own

    def _tuple_key(self, node: Any, depth: int) -> Any:
        """`[0, 1]: 2.0` has the key (0, 1)."""
        if isinstance(node, MappingNode):
            raise self._refusal(node, "a key must be a name")
        if isinstance(node, ScalarNode) or depth > MAX_DEPTH:
            return self.build(node, depth)
        return tuple(self._tuple_key(item, depth + 1) for item in node.value)

    def _refusal(self, node: Any, cause: str) -> InputError:
        return InputError(f"{self._name}, line {node.start_mark.line + 1}: {cause}.")


def _refuse_odd_spaces(path: Path, text: str) -> None:
    """Text from a web page or a word processor has them. They look like spaces, but become part of a key or value."""
    for number, line in enumerate(text.split("\n"), 1):
        without_text = re.sub(r"""(^|\s)#.*|"[^"]*"|'[^']*'""", "text", line)
        if found := _ODD_SPACE_BY_A_KEY.search(without_text):
            (character, *_) = re.findall(_ODD_SPACE, found[0])
            name = f"{unicodedata.name(character).lower()} (U+{ord(character):04X})"
            raise InputError(f"{path}, line {number}: this line has a {name}. Replace it with an ordinary space.")


def _too_big(name: str) -> InputError:
    return InputError(f"{name} is nested deeper than {MAX_DEPTH} levels, or expands to over {MAX_VALUES:,} values.")


def _unique(pairs: list[tuple[str, Any]], path: Path, text: str) -> dict[str, Any]:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            places = [match.start() for match in re.finditer(rf'"{re.escape(key)}"\s*:', text)] or [0]
            line = text.count("\n", 0, places[-1]) + 1
            raise InputError(f"{path}, line {line}: duplicate key {key!r}.")
        seen.add(key)
    return dict(pairs)


def _check_depth(value: Any, path: Path, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise _too_big(str(path))
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, path, depth + 1)
