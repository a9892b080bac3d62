"""Point files: PLY and NPY."""

import os
import uuid
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torchmanifold._cloud import as_real
from torchmanifold.io import npy, ply
from torchmanifold.io.table import Table

__all__ = ["Table", "check_destination", "read_points", "read_table", "write_table"]

MAX_BYTES = 2**35
_FORMATS = {".ply": ply, ".npy": npy}


def read_points(path: str | os.PathLike[str]) -> Tensor:
    """The ``(N, D)`` points of a PLY or NPY file, in file order and at the file's precision."""
    return as_real(read_table(Path(path)).points, "points")


def read_table(path: Path) -> Table:
    reader, size = _FORMATS[_suffix(path)], path.stat().st_size
    if size > MAX_BYTES:
        raise ValueError(f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}. Split it.")
    try:
        if not size:
            raise ValueError("it is empty")
        return reader.read(path)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}.") from error


def check_destination(path: Path, ambient: int, *, force: bool) -> None:
    """Refuse a destination before any work is spent on it."""
    if _suffix(path) == ".ply" and ambient > 3:
        raise ValueError(f"PLY holds 3 coordinates, and these points have {ambient}. Write .npy.")
    if not path.parent.is_dir():
        raise ValueError(f"The folder {path.parent} does not exist. Create it first.")
    if path.exists() and not force:
        raise ValueError(f"{path} exists. Pass --force to replace it.")


def write_table(path: Path, table: Table, fields: dict[str, Tensor]) -> None:
    """Write a table with new fields. The file appears whole or not at all."""
    arrays = {name: np.asarray(torch.detach(field).cpu()) for name, field in fields.items()}
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            _FORMATS[_suffix(path)].write(file, table, arrays)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _suffix(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"{path} has no known extension. Use {' or '.join(_FORMATS)}.")
    return path.suffix.lower()
