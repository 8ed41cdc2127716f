"""Classes by name, from this package, the user's modules and installed plug-ins."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, TypeVar

from relive.core.errors import InputError, suggest
from relive.core.imports import import_object, imports_limited

T = TypeVar("T")


class Registry(MutableMapping[str, type[T]]):
    """A dict of classes that also lists an entry-point group, importing each plug-in on first use."""

    def __init__(self, kind: str, base: type[T] | Any, entry_point_group: str | None = None) -> None:
        self._kind = kind
        self._base: type[T] = base
        self._unread_group = entry_point_group
        self._classes: dict[str, type[T]] = {}
        self._plugins: dict[str, str] = {}

    def register(self, target: Any = None, name: str | None = None) -> Any:
        """Serve as `@register`, `@register("name")` or `@register(name="name")`."""
        if isinstance(target, str):
            target, name = None, target

        def add(cls: type[T]) -> type[T]:
            key = name or cls.__name__
            taken = self._classes.get(key)
            # A notebook cell that runs again defines the same class anew.
            if taken is not None and _full_name(taken) != _full_name(cls):
                raise InputError(f"The {self._kind} name {key!r} is already taken by {_full_name(taken)}.")
            self[key] = cls
            return cls

        decorator: Callable[[type[T]], type[T]] = add
        return decorator if target is None else add(target)

    def canonical(self, name: str) -> str:
        """Return the registered spelling of `name`, which may be given in any letter case."""
        if name in self:
            return name
        matches = [known for known in self if known.casefold() == str(name).casefold()]
        if len(matches) != 1:
            raise InputError(f"Unknown {self._kind} {name!r}. {suggest(str(name), self)}")
        return matches[0]

    def lookup(self, name: str) -> type[T]:
        """Return the class, or refuse the name with the nearest valid one."""
        return self[self.canonical(name)]

    def name_of(self, cls: type) -> str | None:
        """Return the first name of `cls`, or of its nearest registered ancestor."""
        names = {known: name for name, known in reversed(self._classes.items())}
        return next((names[ancestor] for ancestor in cls.__mro__ if ancestor in names), None)

    def is_ad_hoc(self, name: str) -> bool:
        """Say whether a name is neither relive's own nor an installed plug-in's, so that a new process lacks it."""
        return name not in self._installed() and not self[name].__module__.startswith("relive.")

    def registered(self) -> list[type[T]]:
        """Return the classes, without importing any plug-in."""
        return list(self._classes.values())

    def _installed(self) -> dict[str, str]:
        if self._unread_group:
            from importlib.metadata import entry_points  # Slow, and not needed for a built-in name.

            found = entry_points(group=self._unread_group)
            self._plugins = {point.name: f"{point.module}:{point.attr}" for point in found}
            self._unread_group = None
        return self._plugins

    def __getitem__(self, name: str) -> type[T]:
        if name not in self._classes:
            with imports_limited(trust=True):  # The user installed this plug-in.
                self[name] = import_object(self._installed()[name])
        return self._classes[name]

    def __setitem__(self, name: str, cls: type[T]) -> None:
        if not (isinstance(cls, type) and issubclass(cls, self._base)):
            raise TypeError(f"{self._kind} {name!r}: expected a {self._base.__name__} subclass, got {cls!r}")
        self._classes[name] = cls

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._classes.pop(name, None)
        self._plugins.pop(name, None)

    def __contains__(self, name: object) -> bool:
        return name in self._classes or name in self._installed()

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._classes, *self._installed()]))

    def __len__(self) -> int:
        return len(list(iter(self)))


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
