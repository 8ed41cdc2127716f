"""Forward and backward passes in compiled code, on the memory of torch's parameters. One file a layer type.

With small networks on a CPU, most of PyTorch's time is overhead.
"""

from relive.nets.fused import activations, linear  # noqa: F401  Importing a layer registers it.
