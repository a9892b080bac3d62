"""What a point file holds."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray


class Table(NamedTuple):
    points: ndarray  # (N, D)
    attributes: dict[str, ndarray]  # each with N rows
    faces: ndarray | None = None  # (F, corners) indices, if the points are a mesh's vertices


def records(columns: dict[str, ndarray]) -> ndarray:
    """Named columns of equal length as one little-endian structured array."""
    dtype = [(name, c.dtype.newbyteorder("<"), c.shape[1:]) for name, c in columns.items()]
    rows = np.empty(len(next(iter(columns.values()))), dtype)
    for name, column in columns.items():
        rows[name] = column
    return rows
