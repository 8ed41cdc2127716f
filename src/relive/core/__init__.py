"""The records and protocols that sources, buffers and agents share."""

from relive.core.errors import InputError
from relive.core.steps import Policy, Source, Steps

__all__ = ["InputError", "Policy", "Source", "Steps"]
