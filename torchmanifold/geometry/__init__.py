"""The estimators, and the results that they return."""

from torchmanifold.geometry.dimension import estimate_dimension
from torchmanifold.geometry.estimate import estimate_geometry, estimate_normals, fixed_geometry
from torchmanifold.geometry.reach import Reach, estimate_reach
from torchmanifold.geometry.result import Geometry
from torchmanifold.geometry.soft import soft_reach

__all__ = [
    "Geometry",
    "Reach",
    "estimate_dimension",
    "estimate_geometry",
    "estimate_normals",
    "estimate_reach",
    "fixed_geometry",
    "soft_reach",
]
