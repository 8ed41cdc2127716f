"""Runs a measurement where no earlier one has left threads, imports or a grown heap behind."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from typing import TypeVar

from benchmarks.report import Result

T = TypeVar("T")


def in_fresh_process(function: Callable[..., T], *args: object) -> T:
    """Return `function(*args)` from a new interpreter, or raise what it raised."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, initializer=_restore_default_start_method) as pool:
        return pool.submit(function, *args).result()


def run_workload(module: str) -> list[Result]:
    return import_module(module).run()


def _restore_default_start_method() -> None:
    # A spawned process would otherwise spawn its own children too, unlike a user's program.
    multiprocessing.set_start_method(None, force=True)
