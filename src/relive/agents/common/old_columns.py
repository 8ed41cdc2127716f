"""An earlier release gave an on-policy agent its steps as a dict."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, Self

_FIELDS = {"state": "hidden", "tag": "tags"}
_KEYS = {field: key for key, field in _FIELDS.items()}


class AsDict(MutableMapping[str, Any]):
    """Lets `Trajectories` be used as the dict that it once was. It takes further columns too."""

    @classmethod
    def of(cls, columns: Mapping[str, Any]) -> Self:
        if isinstance(columns, cls):
            return columns
        steps = cls.__new__(cls)
        steps.update({"tag": None, **columns})
        return steps

    def __getitem__(self, key: str) -> Any:
        return vars(self)[_FIELDS.get(key, key)]

    def __setitem__(self, key: str, column: Any) -> None:
        vars(self)[_FIELDS.get(key, key)] = column

    def __delitem__(self, key: str) -> None:
        del vars(self)[_FIELDS.get(key, key)]

    def __iter__(self) -> Iterator[str]:
        return (_KEYS.get(field, field) for field in vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __or__(self, columns: Mapping[str, Any]) -> Self:
        return self.of({**self, **columns})

    def copy(self) -> Self:
        return self | {}
