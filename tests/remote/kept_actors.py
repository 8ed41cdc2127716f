"""A new Ray actor takes seconds to import torch, so the runs of a test module take over each other's actors."""

from contextlib import contextmanager
from unittest.mock import patch

from relive.remote.cluster.actors import ActorPool


@contextmanager
def keeping_actors(ray):
    """A run that closes leaves its actors alive, and the next run opens its own envs and policy in them."""
    idle, killed = [], []
    start, kill, close = ray.actor.ActorClass._remote, ray.kill, ActorPool.close

    def take_or_start(*arguments, **options):
        return idle.pop(0) if idle else start(*arguments, **options)

    def kill_for_good(handle):
        killed.append(handle)
        kill(handle)

    def close_and_keep(pool):
        with patch.object(ray, "kill") as spared:
            close(pool)
        idle.extend(call.args[0] for call in spared.call_args_list if call.args[0] not in killed)

    with (
        patch.object(ray.actor.ActorClass, "_remote", take_or_start),
        patch.object(ray, "kill", kill_for_good),
        patch.object(ActorPool, "close", close_and_keep),
    ):
        yield
