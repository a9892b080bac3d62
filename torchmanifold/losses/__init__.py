"""Regularizers, as functions. All take points, or the patches of ``local_patches``."""

from torchmanifold.geometry.local import Patches, local_patches
from torchmanifold.losses.laplacian import (
    curvature_edge_weights,
    curvature_laplacian,
    smoothness_loss,
)
from torchmanifold.losses.shape import curvature_loss, reach_loss, residual_loss
from torchmanifold.losses.tangents import tangent_loss, tangent_steps

__all__ = [
    "Patches",
    "curvature_edge_weights",
    "curvature_laplacian",
    "curvature_loss",
    "local_patches",
    "reach_loss",
    "residual_loss",
    "smoothness_loss",
    "tangent_loss",
    "tangent_steps",
]
