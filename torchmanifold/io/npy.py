"""NumPy files: an (N, D) matrix, or records with a `points` field or with x, y and z."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy import ndarray

from torchmanifold.io.table import Table, records


def read(path: Path) -> Table:
    try:
        # Mapping the file checks its length against the header before anything is allocated.
        array = np.array(np.lib.format.open_memmap(path, mode="r"))
    except ValueError as error:
        raise ValueError("it is cut short, or not numbers saved by numpy.save") from error
    columns = {name: array[name] for name in array.dtype.names or ()}
    if columns:
        names = {name.lower(): name for name in columns}
        if "points" in names:
            array = columns.pop(names["points"])
        elif "x" in names and "y" in names:
            array = np.stack([columns.pop(names[axis]) for axis in "xyz" if axis in names], -1)
        else:
            raise ValueError(f"it has the fields {', '.join(columns)}, and needs points or x, y, z")
    if array.ndim != 2 or array.dtype.kind not in "iuf":
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not (N, D) real numbers")
    return Table(array, columns)


def write(file: BinaryIO, table: Table, fields: dict[str, ndarray]) -> None:
    np.save(file, records({"points": table.points, **table.attributes, **fields}))
