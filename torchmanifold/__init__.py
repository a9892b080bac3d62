"""Tangent spaces, curvature and reach of a manifold, read off its samples."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchmanifold import datasets, nn
    from torchmanifold import lightning as lightning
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
    from torchmanifold.search import knn

__version__ = "0.1.0"

__all__ = [
    "Geometry",
    "Grassmann",
    "Patches",
    "Reach",
    "backend",
    "curvature_edge_weights",
    "curvature_laplacian",
    "curvature_loss",
    "datasets",
    "estimate_dimension",
    "estimate_geometry",
    "estimate_normals",
    "estimate_reach",
    "knn",
    "local_patches",
    "nn",
    "reach_loss",
    "read_points",
    "residual_loss",
    "smoothness_loss",
    "soft_reach",
    "tangent_loss",
    "tangent_steps",
]

_SUBPACKAGES = ("datasets", "lightning", "nn")  # `import *` leaves out the one that needs an extra
_HOMES = {"Grassmann": "manifolds", "backend": "_backend", "knn": "search", "read_points": "io"}
_HOMES |= {name: "geometry" for name in __all__ if name.startswith("estimate_")}
_HOMES |= dict.fromkeys(("Geometry", "Reach", "soft_reach"), "geometry")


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
