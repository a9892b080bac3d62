"""The estimators at a fixed scale, which do not wait for the GPU, and trainable frames."""

from typing import TYPE_CHECKING, Any

from torchmanifold.nn.layers import SecondFundamentalForm, SoftReach, TangentProjector

if TYPE_CHECKING:
    from torchmanifold.nn.tangent_field import TangentField

__all__ = ["SecondFundamentalForm", "SoftReach", "TangentField", "TangentProjector"]


def __getattr__(name: str) -> Any:
    if name != "TangentField":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from torchmanifold.nn.tangent_field import TangentField  # geoopt takes a second to load

    return TangentField
