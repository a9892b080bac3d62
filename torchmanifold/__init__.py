"""Tangent spaces, curvature and reach of a manifold, read off its samples."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchmanifold import datasets, nn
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
    from torchmanifold.manifolds import Grassmann
    from torchmanifold.search import knn

__version__ = "0.1.0"

__all__ = [
    "Geometry",
    "Grassmann",
    "Reach",
    "backend",
    "datasets",
    "estimate_dimension",
    "estimate_geometry",
    "estimate_normals",
    "estimate_reach",
    "knn",
    "nn",
    "read_points",
    "soft_reach",
]

_SUBPACKAGES = ("datasets", "nn")
_HOMES = {"Grassmann": "manifolds", "backend": "_backend", "knn": "search", "read_points": "io"}


def __getattr__(name: str) -> Any:
    # Names load on first use: geoopt alone takes a second, and `--help` needs no torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES.get(name, 'geometry')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
