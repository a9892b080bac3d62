"""Write a table with its results. A file appears whole or not at all."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

import numpy as np

from torchmanifold.io.table import Columns, Table

WRITERS = {".ply": "ply", ".las": "las", ".laz": "las", ".obj": "meshes", ".csv": "text"}
WRITERS |= {".npy": "arrays", ".npz": "arrays"}

_IN_SPACE = (".ply", ".las", ".laz", ".obj")


def check_destination(path: Path, *, force: bool) -> None:
    """Refuse a destination before any work is spent on it."""
    if not path.parent.is_dir():
        raise ValueError(f"The folder {path.parent} does not exist. Create it first.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file.")
    if path.exists() and not force:
        raise ValueError(f"{path} exists. Pass --force to replace it.")


def check_fits(suffix: str, table: Table) -> list[str]:
    """Refuse points that a format cannot hold. Returns the attributes that it leaves out."""
    ambient, kind = table.points.shape[1], suffix[1:].upper()
    if suffix not in _IN_SPACE:
        return []
    if ambient > 3:
        raise ValueError(
            f"{kind} holds 3 coordinates, and these points have {ambient}. Write .npy or .npz."
        )
    if WRITERS[suffix] == "las" and not np.isfinite(table.points).all():
        raise ValueError(f"{kind} cannot hold points that are not finite. Write .ply or .npz.")
    kept = "" if suffix == ".obj" else "biuf"
    return [name for name, column in table.attributes.items() if column.dtype.kind not in kept]


def write_table(file: BinaryIO, suffix: str, table: Table, fields: Columns) -> None:
    import_module(f"torchmanifold.io.{WRITERS[suffix]}").write(file, suffix, table, fields)


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name ``path`` once it is complete and on disk."""
    draft = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex}.part")
    try:
        with draft.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
