"""What a point file holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy import ndarray

Columns = dict[str, ndarray]  # each with one row for each point

_SHORT_NAMES = {"normals": ("nx", "ny", "nz"), "principal_curvatures": ("k1", "k2")}
_BLOCK_BYTES = 2**26


class FormatError(ValueError):
    """What is wrong with a file, to follow its name."""


@dataclass(frozen=True)
class Table:
    points: ndarray  # (N, D)
    names: tuple[str, ...]  # of the columns that the coordinates came from, or of their one matrix
    attributes: Columns = field(default_factory=dict)
    faces: ndarray | None = None  # (F, corners) indices, if the points are a mesh's vertices
    crs: str = ""  # the coordinate system, as well-known text
    extras: Columns = field(default_factory=dict)  # arrays that do not have a row for each point
    las_header: Any = None

    @property
    def axes(self) -> list[str]:
        """A name for each coordinate."""
        ambient = self.points.shape[1]
        if len(self.names) == ambient and not self.names[0].isdigit():
            return list(self.names)
        return list("xyz"[:ambient]) if ambient <= 3 else [f"x{i + 1}" for i in range(ambient)]

    @property
    def in_space(self) -> ndarray:
        """``(N, 3)``, for the formats that hold nothing else."""
        missing = 3 - self.points.shape[1]
        return np.pad(self.points, [(0, 0), (0, missing)]) if missing else self.points

    def rows(self, index: ndarray) -> "Table":
        attributes = {name: column[index] for name, column in self.attributes.items()}
        return replace(self, points=self.points[index], attributes=attributes, faces=None)

    def flat(self, fields: Columns) -> Columns:
        """Attributes, then results, as vectors. Of wider results, those with short names stay."""
        columns = {}
        for name, values in {**self.attributes, **fields}.items():
            if values.ndim == 1:
                columns[name] = values
            elif name in _SHORT_NAMES and values.ndim == 2 and self.points.shape[1] <= 3:
                columns.update(zip(_SHORT_NAMES[name], values.T, strict=False))
                if name == "normals" and values.shape[1] == 2:
                    columns["nz"] = 0 * values[:, 0]
            elif name not in fields:
                parts = values.reshape(len(values), -1).T
                columns.update({f"{name}_{i}": part for i, part in enumerate(parts)})
        return columns


def is_numeric(column: ndarray) -> bool:
    return column.dtype.kind in "iuf"


def record_type(columns: Columns, types: dict[str, np.dtype] | None = None) -> np.dtype:
    """Little-endian, with the columns' own types unless ``types`` names another."""
    kinds = {name: column.dtype for name, column in columns.items()} | (types or {})
    return np.dtype([(n, kinds[n].newbyteorder("<"), c.shape[1:]) for n, c in columns.items()])


def record_blocks(columns: Columns, dtype: np.dtype) -> Iterator[bytes]:
    """The rows as records, a few at a time, so that no second copy of a large table is made."""
    count, step = len(next(iter(columns.values()))), max(1, _BLOCK_BYTES // dtype.itemsize)
    for start in range(0, count, step):
        block = np.empty(min(step, count - start), dtype)
        for name, column in columns.items():
            block[name] = column[start : start + step]
        yield block.tobytes()
