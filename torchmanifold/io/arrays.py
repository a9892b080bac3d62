"""Files of named arrays: NPY, NPZ, MAT, safetensors and torch's own."""

import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy import ndarray

from torchmanifold.io.coordinates import Selection, choose, conventional, tabulate
from torchmanifold.io.reading import MAX_BYTES
from torchmanifold.io.table import Columns, FormatError, Table, record_blocks, record_type


def read(path: Path, wanted: Selection) -> Table:
    arrays = _LOADERS[path.suffix.lower()](path)
    faces = arrays.pop("faces") if len(arrays) > 1 and _are_faces(arrays.get("faces")) else None
    crs = str(arrays.pop("crs")) if "crs" in arrays and not arrays["crs"].ndim else ""
    columns = {name: array for name, array in arrays.items() if array.ndim}
    if not columns:
        raise FormatError("it holds no array of points")
    if len({len(column) for column in columns.values()}) > 1:
        matrices = {name: column for name, column in columns.items() if column.ndim > 1}
        names = choose(columns, wanted) if wanted or not matrices else conventional(columns)
        count = len(columns[(names or choose(matrices, None))[0]])
        columns = {name: column for name, column in columns.items() if len(column) == count}
    if all(column.ndim == 1 for column in columns.values()) and len(columns) == 1:
        (only,) = columns.values()
        raise FormatError(f"it holds {only.dtype} of shape {only.shape}, not (N, D) real numbers")
    extras = {name: array for name, array in arrays.items() if name not in columns}
    return tabulate(columns, wanted, faces=faces, crs=crs, extras=extras)


def write(file: BinaryIO, suffix: str, table: Table, fields: Columns) -> None:
    named = {**table.attributes, **fields}
    if "points" in named:
        named["input_points"] = named.pop("points")
    columns = {"points": table.points, **named}
    columns = {name: c.astype(str) if c.dtype == object else c for name, c in columns.items()}
    if suffix == ".npy":
        dtype, shape = record_type(columns), table.points.shape[:1]
        header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False}
        if not all(name.isascii() for name in columns):  # only `save` writes such a header
            return np.save(file, np.frombuffer(b"".join(record_blocks(columns, dtype)), dtype))
        np.lib.format.write_array_header_2_0(file, header | {"shape": shape})
        return file.writelines(record_blocks(columns, dtype))
    whole = {"faces": table.faces, "crs": np.array(table.crs) if table.crs else None}
    # `savez` would take a column named "file" for its own argument.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in (table.extras | whole | columns).items():
            if array is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
    return None


def _are_faces(array: ndarray | None) -> bool:
    return array is not None and array.ndim == 2 and array.dtype.kind in "iu"


def _npy(path: Path) -> Columns:
    try:
        # Mapping the file checks its length against the header before anything is allocated.
        array = np.array(np.lib.format.open_memmap(path, mode="r"))
    except ValueError as error:
        raise FormatError("it is cut short, or not numbers saved by numpy.save") from error
    return {name: array[name] for name in array.dtype.names or ()} or {"points": array}


def _npz(path: Path) -> Columns:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        size = sum(member.file_size for member in archive.zip.infolist())
        if size > MAX_BYTES:
            raise FormatError(f"it unpacks to {size:,} bytes, and the limit is {MAX_BYTES:,}")
        try:
            return dict(archive)
        except ValueError as error:
            raise FormatError(
                "it is cut short, or holds Python objects, which are unsafe"
            ) from error


def _mat(path: Path) -> Columns:
    from scipy.io import loadmat

    try:
        variables = loadmat(path, simplify_cells=True)
    except NotImplementedError as error:
        raise FormatError("it has MATLAB's version 7.3. Save it with the option '-v7'") from error
    return _arrays({name: value for name, value in variables.items() if name[:2] != "__"})


def _safetensors(path: Path) -> Columns:
    from safetensors.torch import load_file

    return _arrays(load_file(path))


def _pt(path: Path) -> Columns:
    import torch

    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise FormatError(
            "it is damaged, or holds Python objects, which are unsafe. Save a dict of tensors"
        ) from error
    return _arrays(stored if isinstance(stored, Mapping) else {"points": stored})


def _arrays(stored: Mapping[Any, Any], prefix: str = "") -> Columns:
    """The arrays and tensors in nested dicts, under names such as ``scan.points``."""
    import torch

    found: Columns = {}
    for name, value in stored.items():
        if isinstance(value, Mapping):
            found |= _arrays(value, f"{prefix}{name}.")
        elif isinstance(value, torch.Tensor):
            narrow = value.is_floating_point() and value.element_size() < 4
            found[f"{prefix}{name}"] = (value.float() if narrow else value).numpy(force=True)
        elif isinstance(value, ndarray) and value.dtype != object:
            found[f"{prefix}{name}"] = value
    return found


_LOADERS = {".npy": _npy, ".npz": _npz, ".mat": _mat, ".safetensors": _safetensors, ".pt": _pt}
