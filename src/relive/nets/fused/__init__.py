"""Forward and backward passes in compiled code, on the memory of torch's parameters. One file a layer type.

With small networks on a CPU, most of PyTorch's time is overhead.
"""

# Importing a layer registers it.
from relive.nets.fused import activations, convolution, embedding, flatten, layer_norm, linear, residual  # noqa: F401
