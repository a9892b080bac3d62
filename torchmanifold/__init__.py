"""Tangent spaces, curvature and reach of a manifold, read off its samples."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchmanifold import datasets, nn
    from torchmanifold import lightning as lightning
    from torchmanifold import plot as plot
    from torchmanifold import pyg as pyg
    from torchmanifold._backend import backend
    from torchmanifold.geometry import (
        Geometry,
        Reach,
        estimate_dimension,
        estimate_geometry,
        estimate_normals,
        estimate_reach,
        soft_reach,
    )
    from torchmanifold.io import read_points
    from torchmanifold.losses import (
        Patches,
        curvature_edge_weights,
        curvature_laplacian,
        curvature_loss,
        local_patches,
        reach_loss,
        residual_loss,
        smoothness_loss,
        tangent_loss,
        tangent_steps,
    )
    from torchmanifold.manifolds import Grassmann
    from torchmanifold.reconstruct import (
        Mesh,
        Ridge,
        declutter,
        denoise,
        density_ridge,
        project,
        triangulate,
    )
    from torchmanifold.search import farthest_points, hausdorff_distance, knn

__version__ = "0.1.0"

__all__ = [
    "Geometry",
    "Grassmann",
    "Mesh",
    "Patches",
    "Reach",
    "Ridge",
    "backend",
    "curvature_edge_weights",
    "curvature_laplacian",
    "curvature_loss",
    "datasets",
    "declutter",
    "denoise",
    "density_ridge",
    "estimate_dimension",
    "estimate_geometry",
    "estimate_normals",
    "estimate_reach",
    "farthest_points",
    "hausdorff_distance",
    "knn",
    "local_patches",
    "nn",
    "project",
    "reach_loss",
    "read_points",
    "residual_loss",
    "smoothness_loss",
    "soft_reach",
    "tangent_loss",
    "tangent_steps",
    "triangulate",
]

_SUBPACKAGES = ("datasets", "lightning", "nn", "plot", "pyg")  # `import *` takes the light ones
_HOMES = {"Grassmann": "manifolds", "backend": "_backend", "read_points": "io"}
_HOMES |= {name: "geometry" for name in __all__ if name.startswith("estimate_")}
_HOMES |= dict.fromkeys(("Geometry", "Reach", "soft_reach"), "geometry")
_HOMES |= dict.fromkeys(("farthest_points", "hausdorff_distance", "knn"), "search")
_HOMES |= dict.fromkeys(
    ("Mesh", "Ridge", "declutter", "denoise", "density_ridge", "project", "triangulate"),
    "reconstruct",
)


def __getattr__(name: str) -> Any:
    # Names load on first use: geoopt alone takes a second, and `--help` needs no torch.
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES.get(name, 'losses')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
