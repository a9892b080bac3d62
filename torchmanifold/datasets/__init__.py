"""Seeded samples of manifolds, uniform in volume, with their exact geometry.

Every shape takes the number of points ``n``, a ``seed`` and a ``dtype``, and returns a
``Sample``, whose methods lift it to more dimensions and add noise.
"""

from torchmanifold.datasets.sample import Sample
from torchmanifold.datasets.shapes import (
    bumped_sphere,
    clifford_torus,
    dumbbell,
    ellipsoid,
    klein_bottle,
    so3,
    sphere,
    swiss_roll,
    torus,
    trefoil,
)

__all__ = [
    "Sample",
    "bumped_sphere",
    "clifford_torus",
    "dumbbell",
    "ellipsoid",
    "klein_bottle",
    "so3",
    "sphere",
    "swiss_roll",
    "torus",
    "trefoil",
]
