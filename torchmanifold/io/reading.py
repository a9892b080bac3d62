"""Read any point file."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from torchmanifold.io.coordinates import Selection
from torchmanifold.io.table import FormatError, Table

if TYPE_CHECKING:
    from torch import Tensor

MAX_BYTES = 2**35
MAX_TEXT_BYTES = 2**32  # parsing takes several times a file's size

READERS = {".ply": "ply", ".pcd": "pcd"}
READERS |= dict.fromkeys((".obj", ".stl", ".off"), "meshes")
READERS |= dict.fromkeys((".las", ".laz"), "las")
READERS |= dict.fromkeys((".xyz", ".pts", ".csv", ".tsv", ".txt"), "text")
READERS |= dict.fromkeys((".npy", ".npz", ".mat", ".safetensors", ".pt"), "arrays")


def read_points(path: str | os.PathLike[str], columns: Selection = None) -> "Tensor":
    """The ``(N, D)`` points of a file, in file order and at the file's precision.

    Args:
        path: PLY, OBJ, STL, OFF, PCD, LAS, LAZ, XYZ, PTS, CSV, TSV, TXT, NPY, NPZ, MAT,
            safetensors or ``.pt``.
        columns: The coordinates, as names, indices from 0, or ranges such as ``"f1:f64"``. By
            default x, y and z, or else all columns if all are numbers.
    """
    from torchmanifold._cloud import as_real

    return as_real(read_table(Path(path), columns).points, "points")


def read_table(path: Path, columns: Selection = None) -> Table:
    if path.suffix.lower() not in READERS:
        raise ValueError(f"{path} has no known extension. Use one of {', '.join(READERS)}.")
    kind, size = READERS[path.suffix.lower()], path.stat().st_size
    limit = MAX_TEXT_BYTES if kind in ("text", "meshes") else MAX_BYTES
    if size > limit:
        raise ValueError(f"{path} has {size:,} bytes; the limit is {limit:,}. Split it.")
    reader = import_module(f"torchmanifold.io.{kind}")
    try:
        if not size:
            raise FormatError("it is empty")
        return reader.read(path, columns)
    except FormatError as error:
        raise ValueError(f"Cannot read {path}: {error}.") from error
    except (PermissionError, IsADirectoryError):
        raise
    except MemoryError as error:
        raise ValueError(
            f"Cannot read {path}: it claims more points than fit in memory."
        ) from error
    except Exception as error:  # each library fails in its own ways
        kind = path.suffix[1:].upper()
        raise ValueError(
            f"Cannot read {path}: it is cut short, does not match its header, or is no {kind} file."
        ) from error
