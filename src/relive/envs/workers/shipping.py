"""Packs an env factory for a fresh interpreter, which has not run the user's script."""

import pickle
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from relive.core.errors import InputError
from relive.core.imports import import_module, import_object
from relive.envs.making.factory import EnvFactory


class ShippingError(InputError):
    """The env works here, but cannot be rebuilt in a worker."""


class PackedFactory(NamedTuple):
    """The modules to import first, the pickled factory, and the pickled specs of the env registry."""

    imports: Sequence[str]
    factory: bytes
    specs: list[bytes]


def pack(factory: EnvFactory) -> PackedFactory:
    if isinstance(factory.source, EnvSpec):
        factory = replace(factory, source=_without_script_reference(factory.source))
    # `__main__` names another module in a worker, so the script's wrappers travel as objects.
    in_script = [wrapper.name for wrapper in factory.wrappers if wrapper.name.startswith("__main__:")]
    script_objects = {name.partition(":")[2]: import_object(name) for name in in_script}
    try:
        packed = cloudpickle.dumps((factory, script_objects))
    except Exception as error:
        raise ShippingError(f"{factory.name} cannot be sent to a worker ({error}); use mode 'sync'.") from error
    return PackedFactory(factory.imports, packed, registered_specs())


def unpack(packed_factory: PackedFactory) -> EnvFactory:
    """Call only in a worker: this also fills its env registry and its `__main__`."""
    for name in packed_factory.imports:
        import_module(name)
    register_specs(packed_factory.specs)
    factory: EnvFactory
    try:
        factory, script_objects = pickle.loads(packed_factory.factory)
    except Exception as error:
        advice = "List its module under `imports`, or use mode 'sync'."
        raise ShippingError(f"A worker cannot load the env ({error}). {advice}") from error
    vars(import_module("__main__")).update(script_objects)
    return factory


def registered_specs() -> list[bytes]:
    """A factory may call `gym.make` on any id known here. Leave out those that would cost an import."""
    specs = []
    for spec in gym.registry.values():
        if isinstance(spec.entry_point, str) or getattr(spec.entry_point, "__module__", None) == "__main__":
            with suppress(Exception):
                specs.append(cloudpickle.dumps(_without_script_reference(spec)))
    return specs


def register_specs(specs: list[bytes]) -> None:
    # A module that is imported later registers some of these ids once more.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    for packed in specs:
        with suppress(Exception):
            spec = pickle.loads(packed)
            gym.registry.setdefault(spec.id, spec)


def _without_script_reference(spec: EnvSpec) -> EnvSpec:
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        return replace(spec, entry_point=load_env_creator(spec.entry_point))  # type: ignore[arg-type]
    return spec
