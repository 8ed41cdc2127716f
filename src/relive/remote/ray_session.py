"""Starts Ray, or joins it."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from relive.core.errors import InputError
from relive.core.imports import requiring_extra
from relive.envs.cost import usable_cores
from relive.train.source_configs import RayConfig

LOCAL_ENVIRONMENT = {
    # Despite its name, this keeps Ray on 127.0.0.1 on every system. Ray reads it when it is imported.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # At Ray's default of 15, actors hardly run while anything else does.
    "RAY_worker_niceness": "0",
}


@contextmanager
def ray_session(settings: RayConfig) -> Iterator[Any]:
    """Yield the `ray` module. A Ray that the user has started stays as it is."""
    os.environ.update({} if settings.address else LOCAL_ENVIRONMENT)
    try:
        with requiring_extra("ray"):
            import ray
    except ModuleNotFoundError as error:
        raise InputError(f"ray: {error}") from None
    if ray.is_initialized():
        yield ray
        return
    options: dict[str, Any] = {"runtime_env": settings.runtime_env or None, "logging_level": logging.WARNING}
    if settings.address is None:
        cpus = max(usable_cores(), math.ceil(settings.actors * settings.cpus_per_actor))
        options |= {"num_cpus": cpus, "num_gpus": 0, "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    try:
        # The user's code may have imported Ray before the variable was set.
        reachable = patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", bool(settings.address), create=True)
        with without_api_server(), reachable:
            ray.init(settings.address or "local", **options)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"ray: cannot use {settings.address or 'a local cluster'}: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


@contextmanager
def without_api_server() -> Iterator[None]:
    """Even with no dashboard and no usage statistics, that process asks the clouds' metadata addresses where it is.

    Ray has no switch for this, and a cluster that serves one run has no other use for the process.
    """
    with patch("ray._private.node.Node.start_api_server"):
        yield
