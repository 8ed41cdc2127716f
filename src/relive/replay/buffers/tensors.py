"""Batches as torch tensors. Imported only once a buffer is given a `device`."""

from dataclasses import fields
from typing import Any, TypeVar

import torch

from relive.core.nested import Array, map_leaves

Batch = TypeVar("Batch")


class TensorMaker:
    def __init__(self, device: Any) -> None:
        try:
            self._device = torch.device(device)
            torch.empty(0, device=self._device)
        except (RuntimeError, AssertionError, TypeError, ImportError) as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(f"device: expected one that torch can use, got {device!r}: {cause}") from None
        self._kind = self._device.type

    def __call__(self, batch: Batch) -> Batch:
        """Replace the arrays of a fresh batch."""
        for field in fields(batch):  # type: ignore[arg-type]
            setattr(batch, field.name, map_leaves(self._tensor, getattr(batch, field.name)))
        return batch

    def _tensor(self, array: Array | None) -> torch.Tensor | None:
        if array is None:
            return None
        tensor = torch.from_numpy(array)
        if self._kind == "cpu":
            return tensor
        if self._kind == "cuda":
            return tensor.pin_memory().to(self._device, non_blocking=True)
        is_unsupported = self._kind == "mps" and tensor.dtype == torch.float64
        return (tensor.float() if is_unsupported else tensor).to(self._device)
