"""Layers: the estimators at a fixed scale, with no parameters and no wait for the GPU."""

from torchmanifold.nn.layers import SecondFundamentalForm, SoftReach, TangentProjector

__all__ = ["SecondFundamentalForm", "SoftReach", "TangentProjector"]
