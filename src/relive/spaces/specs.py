"""Gymnasium spaces as plain data, for checkpoints and configs."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.core.errors import InputError, suggest

_TYPES = ("box", "discrete", "multi_discrete", "multi_binary", "dict", "tuple")
MAX_ARRAY_SIZE = 50_000_000
"""The most numbers in one array of a space that is built from a spec. A 4K colour frame has half as many."""
MAX_CHOICES = 2**32
"""The most values that one choice of such a space may take."""


def to_spec(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "dict", "spaces": {key: to_spec(part) for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "tuple", "spaces": [to_spec(part) for part in space]}
    if isinstance(space, spaces.Box):
        bounds = {"low": _compact(space.low), "high": _compact(space.high)}
        return {"type": "box", "shape": list(space.shape), **bounds, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete):
        return {"type": "discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        choices = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "multi_discrete", **choices, "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "multi_binary", "n": np.asarray(space.n).tolist()}
    raise InputError(f"A {type(space).__name__} space cannot be stored. Wrap it into arrays.")


def from_spec(spec: Any, name: str) -> Space[Any]:
    """Build a space from `{type: box, shape: [4], low: -1, high: 1}` and the like."""
    if not isinstance(spec, Mapping):
        raise InputError(f"{name}: expected a space such as {{type: discrete, n: 2}}, got {spec!r}.")
    options = dict(spec)
    kind = str(options.pop("type", "")).lower().replace("multi", "multi_").replace("__", "_")
    if kind not in _TYPES:
        raise InputError(f"{name}.type: unknown space {kind!r}. {suggest(kind, _TYPES)}")
    try:
        return _build(kind, options, name)
    except InputError:
        raise
    except (TypeError, ValueError, KeyError, AssertionError, AttributeError, OverflowError) as error:
        raise InputError(f"{name}: this is no {kind} space: {error!r}.") from None


def _build(kind: str, options: dict[str, Any], name: str) -> Space[Any]:
    if kind == "dict":
        return spaces.Dict([(key, from_spec(part, f"{name}.{key}")) for key, part in options["spaces"].items()])
    if kind == "tuple":
        return spaces.Tuple([from_spec(part, f"{name}.{key}") for key, part in enumerate(options["spaces"])])
    if kind == "box":
        dtype = np.dtype(options.pop("dtype", "float32"))
        widest = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
        low, high = (
            np.array(options.pop(key, bound), dtype) for key, bound in zip(("low", "high"), widest, strict=True)
        )
        shape = tuple(np.ravel(options.pop("shape", np.broadcast_shapes(low.shape, high.shape))).astype(int).tolist())
        _require_at_most(math.prod(shape), MAX_ARRAY_SIZE, "numbers", name)
        return spaces.Box(np.broadcast_to(low, shape), np.broadcast_to(high, shape), shape, dtype.type, **options)
    if kind == "multi_binary":
        _require_at_most(math.prod(np.ravel(options["n"]).astype(float).tolist()), MAX_ARRAY_SIZE, "numbers", name)
    else:
        sizes = np.array(options["n" if kind == "discrete" else "nvec"], float)
        _require_at_most(sizes.max(), MAX_CHOICES, "values to choose from", name)
    if options.get("dtype") == "int64":
        del options["dtype"]  # The default, and not an argument of older versions of Discrete.
    builders: dict[str, Any] = {
        "discrete": spaces.Discrete,
        "multi_discrete": spaces.MultiDiscrete,
        "multi_binary": spaces.MultiBinary,
    }
    return builders[kind](**options)


def _require_at_most(count: float, limit: int, what: str, name: str) -> None:
    if count > limit:
        raise InputError(f"{name} has {count:,.0f} {what}, but the limit is {limit:,}. Declare a smaller space.")


def _compact(bounds: Any) -> Any:
    return bounds.flat[0].item() if bounds.size and (bounds == bounds.flat[0]).all() else bounds.tolist()
