"""Layers and losses, which do not wait for the GPU; trainable frames; a fitted manifold."""

from typing import TYPE_CHECKING, Any

from torchmanifold.nn.layers import SecondFundamentalForm, SoftReach, TangentProjector
from torchmanifold.nn.losses import (
    CurvatureLoss,
    ReachLoss,
    ResidualLoss,
    SmoothnessLoss,
    TangentLoss,
    TangentSteps,
)
from torchmanifold.nn.manifold import FittedManifold
from torchmanifold.nn.reference import MemoryBank, gather

if TYPE_CHECKING:
    from torchmanifold.nn.tangent_field import TangentField

__all__ = [
    "CurvatureLoss",
    "FittedManifold",
    "MemoryBank",
    "ReachLoss",
    "ResidualLoss",
    "SecondFundamentalForm",
    "SmoothnessLoss",
    "SoftReach",
    "TangentField",
    "TangentLoss",
    "TangentProjector",
    "TangentSteps",
    "gather",
]


def __getattr__(name: str) -> Any:
    if name != "TangentField":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from torchmanifold.nn.tangent_field import TangentField  # geoopt takes a second to load

    return TangentField
