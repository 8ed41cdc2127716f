"""From NumPy arrays to tensors."""

from typing import Any

import numpy as np
import torch

from relive.core import nested
from relive.core.nested import Nested


def to_tensors(tree: Nested, device: torch.device) -> Nested:
    """Floats become float32; integers keep their type, so that images travel as bytes."""

    is_cpu = device.type == "cpu"

    def convert(leaf: Any) -> torch.Tensor:
        if not isinstance(leaf, torch.Tensor):
            array = np.asarray(leaf)
            leaf = torch.from_numpy(
                array if array.flags.writeable and min(array.strides, default=0) >= 0 else array.copy()
            )
            if is_cpu and array.dtype == np.float32:  # Even calls to torch that change nothing take microseconds.
                return leaf
        tensor: torch.Tensor = leaf.float() if leaf.is_floating_point() else leaf
        if device.type == "cuda" and tensor.device.type == "cpu":
            return tensor.pin_memory().to(device, non_blocking=True)
        return tensor.to(device)

    return nested.map_leaves(convert, tree)
