"""Starts Ray, or joins it."""

import inspect
import ipaddress
import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

import psutil

from relive.config.sections import RayConfig
from relive.core.cores import usable_cores
from relive.core.errors import InputError
from relive.core.imports import requiring_extra
from relive.remote.cluster.ray_uploads import without_runs
from relive.remote.cluster.reaper import ended_with_us

LOCAL_ENVIRONMENT = {
    # Despite its name, this keeps Ray on 127.0.0.1 on every system. Ray reads it when it is imported.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # At Ray's default of 15, actors hardly run while anything else does.
    "RAY_worker_niceness": "0",
}

_OPEN_TO_NETWORK = "ray._private.ray_constants.ENABLE_RAY_CLUSTER"
_START_API_SERVER = "ray._private.node.Node.start_api_server"
_PATCHED_AND_USER = {
    _OPEN_TO_NETWORK: "ray._private.services.get_node_ip_address",
    _START_API_SERVER: "ray._private.node.Node.start_head_processes",
}
"""The private names of Ray that are patched, each with the function of Ray that must still use it."""
_WAY_ON = "Install a Ray that relive's `ray` extra allows, or start a cluster yourself and set ray.address."


@contextmanager
def ray_session(settings: RayConfig) -> Iterator[Any]:
    """Yield the `ray` module. A Ray that the user has started stays as it is."""
    is_local = settings.address in (None, "", "local")
    os.environ.update(LOCAL_ENVIRONMENT if is_local else {})
    try:
        with requiring_extra("ray"):
            import ray
    except ModuleNotFoundError as error:
        raise InputError(f"ray: {error}") from None
    if ray.is_initialized():
        yield ray
        return
    with ExitStack() as resources:
        try:
            if is_local:
                started = _start_local(ray, settings)
                resources.enter_context(ended_with_us(started))
                _require_loopback(started)
            else:
                with patch(_OPEN_TO_NETWORK, True, create=True):
                    _init(ray, settings, settings.address)
            yield ray
        finally:
            ray.shutdown()


def _start_local(ray: Any, settings: RayConfig) -> list[psutil.Process]:
    """Start a cluster on loopback, and return its processes."""
    _require_patches_apply(ray)
    cpus = max(usable_cores(), math.ceil(settings.actors * settings.cpus_per_actor))
    before = psutil.Process().children(recursive=True)
    # The user's code may have imported Ray before the variable was set.
    with without_api_server(), patch(_OPEN_TO_NETWORK, False):
        _init(ray, settings, "local", num_cpus=cpus, num_gpus=0, include_dashboard=False, _node_ip_address="127.0.0.1")
    return [process for process in psutil.Process().children(recursive=True) if process not in before]


def _init(ray: Any, settings: RayConfig, address: str | None, **options: Any) -> None:
    runtime_env = without_runs(settings.runtime_env) or None
    try:
        ray.init(address, runtime_env=runtime_env, logging_level=logging.WARNING, **options)
    except ray.exceptions.RuntimeEnvSetupError as error:
        advice = "List large files in ray.runtime_env.excludes."
        raise InputError(f"ray.runtime_env: {error.error_message} {advice}") from None
    except (ConnectionError, ValueError) as error:
        raise InputError(f"ray: cannot use {settings.address or 'a local cluster'}: {error}") from None


def _require_patches_apply(ray: Any) -> None:
    """A patch of a name that Ray no longer uses would change nothing, and say nothing."""
    for patched, user in _PATCHED_AND_USER.items():
        try:
            resolve_name(patched)
            applies = patched.rpartition(".")[2] in inspect.unwrap(resolve_name(user)).__code__.co_names
        except (ImportError, AttributeError):
            applies = False
        if not applies:
            raise InputError(
                f"ray: Ray {ray.__version__} no longer uses {patched}, by which relive keeps a local cluster on "
                f"loopback and away from the clouds' metadata addresses. So none was started. {_WAY_ON}"
            )


def _require_loopback(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for connection in process.net_connections("tcp"):
                if connection.status == psutil.CONN_LISTEN and not _is_loopback(connection.laddr.ip):
                    raise InputError(
                        f"ray: the local cluster's {process.name()} listened on {connection.laddr.ip}, not on "
                        f"loopback, where others could run code through it. So it was stopped. {_WAY_ON}"
                    )


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


@contextmanager
def without_api_server() -> Iterator[None]:
    """Even with no dashboard and no usage statistics, that process asks the clouds' metadata addresses where it is.

    Ray has no switch for this, and a cluster that serves one run has no other use for the process.
    """
    with patch(_START_API_SERVER):
        yield
