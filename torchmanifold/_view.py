"""Points of any dimension, as seen in at most three."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

_SAMPLE = 5000


class View(NamedTuple):
    origin: ndarray  # (D,)
    axes: ndarray  # (D, at most 3), orthonormal

    def points(self, points: ndarray) -> ndarray:
        return (points - self.origin) @ self.axes

    def vectors(self, vectors: ndarray) -> ndarray:
        return vectors @ self.axes


def view_of(points: ndarray) -> View:
    """The coordinates themselves or, if there are more than three, the principal components."""
    ambient = points.shape[1]
    if ambient <= 3:
        return View(np.zeros(ambient), np.eye(max(ambient, 2))[:ambient])
    sample = points[some_rows(points, _SAMPLE)].astype(np.float64)
    if len(sample) < 3:
        return View(np.zeros(ambient), np.eye(ambient)[:, :3])
    return View(
        sample.mean(0), np.linalg.svd(sample - sample.mean(0), full_matrices=False)[2][:3].T
    )


def some_rows(points: ndarray, most: int) -> ndarray:
    """Ascending finite rows: all, or a seeded draw."""
    rows = np.flatnonzero(np.isfinite(points).all(1))
    return (
        rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, False))
    )
