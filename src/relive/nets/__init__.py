"""What an algorithm's networks are built from. On a CPU they run as fused layers, under any loss."""

from relive.nets.distributions import categorical, gaussian, masked, squashed_gaussian
from relive.nets.encoders import Encoder
from relive.nets.fused.modules import Sequential
from relive.nets.fused.residual import Residual
from relive.nets.mlp import MLP
from relive.nets.network import Network
from relive.nets.optimizer import Adam, Target
from relive.nets.recurrent import unroll

__all__ = [
    "MLP",
    "Adam",
    "Encoder",
    "Network",
    "Residual",
    "Sequential",
    "Target",
    "categorical",
    "gaussian",
    "masked",
    "squashed_gaussian",
    "unroll",
]
