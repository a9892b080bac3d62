"""PLY files, read through trimesh. Its writer rounds to float32, so the writer is our own."""

import io
import re
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy import ndarray

from torchmanifold.io.table import Table, records

_TYPES = {
    "i1": "char",
    "u1": "uchar",
    "i2": "short",
    "u2": "ushort",
    "i4": "int",
    "u4": "uint",
    "f4": "float",
    "f8": "double",
}
_COLUMNS = {"normals": ("nx", "ny", "nz"), "principal_curvatures": ("k1", "k2")}


def read(path: Path) -> Table:
    from trimesh.exchange.ply import load_ply

    contents = _tidied(path.read_bytes())
    try:
        loaded = load_ply(io.BytesIO(contents), fix_texture=False, skip_materials=True)
        vertex = loaded["metadata"]["_ply_raw"]["vertex"]
        if not vertex["length"]:
            return Table(np.empty((0, 3)), {})
        scalars = [name for name, kind in vertex["properties"].items() if "$LIST" not in kind]
        columns = {name: np.asarray(vertex["data"][name]).reshape(-1) for name in scalars}
    except Exception as error:  # trimesh has no error type of its own
        raise ValueError("its data is cut short or does not match its header") from error
    if any(len(c) != vertex["length"] or c.dtype == object for c in columns.values()):
        raise ValueError(
            f"it is cut short or does not match the {vertex['length']:,} vertices in its header"
        )
    return Table(np.stack([columns.pop(axis) for axis in "xyz"], 1), columns, loaded.get("faces"))


def _tidied(contents: bytes) -> bytes:
    """The file without the liberties that trimesh would misread."""
    parts = re.match(
        rb"(?is)(?:\xef\xbb\xbf)?\s*(ply\s.*?[\r\n]\s*end_header[ \t]*(\r?\n|\r))", contents
    )
    if not parts:
        raise ValueError("it has no header from 'ply' to 'end_header'")
    lines = [line.strip() for line in parts[1].splitlines()]
    header = b"\n".join(line for line in lines if not re.match(rb"(?i)$|comment|obj_info", line))
    header = re.sub(rb"(?im)(?<=\s)[xyz]$|^\w+(?:[ \t]+\w+)?", lambda m: m[0].lower(), header)
    if not all(re.search(rb"(?m)^property\s+\w+\s+%c$" % axis, header) for axis in b"xyz"):
        raise ValueError("its vertices need the properties x, y and z")
    body = contents[parts.end() :]
    if re.search(rb"(?m)^format\s+ascii", header):
        # Text keeps every digit that it was written with, whatever type the header claims.
        header = re.sub(rb"(?m)^property\s+float(32)?(?=\s+[xyz]$)", b"property double", header)
        body = b"\n".join(line for line in body.splitlines() if line.strip())
        if b"," in body:
            raise ValueError("its numbers have commas; PLY needs decimal points and spaces")
    return header + b"\n" + body


def write(file: BinaryIO, table: Table, fields: dict[str, ndarray]) -> None:
    """Write the fields that are numbers, and the normals and principal curvatures."""

    def in_space(vectors: ndarray) -> ndarray:
        return np.pad(vectors, [(0, 0), (0, 3 - vectors.shape[1])])

    columns = dict(zip("xyz", in_space(table.points).T, strict=True))
    for name, values in {**table.attributes, **fields}.items():
        if name in fields and values.dtype.kind == "f":
            values = values.astype(np.float32)  # what viewers expect of normals and scalars
        if values.ndim == 1 and values.dtype.kind in "biuf":
            columns[re.sub(r"[^!-~]", "_", name)] = values
        elif name in _COLUMNS and values.ndim == 2:
            values = in_space(values) if name == "normals" else values
            columns.update(zip(_COLUMNS[name], values.T, strict=False))
    columns = {name: _storable(values) for name, values in columns.items()}

    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(table.points)}"]
    header += [f"property {_TYPES[c.dtype.str[1:]]} {name}" for name, c in columns.items()]
    elements = [records(columns)]
    if table.faces is not None:
        header += [f"element face {len(table.faces)}", "property list uchar int vertex_indices"]
        corners = np.full(len(table.faces), table.faces.shape[1], np.uint8)
        elements.append(records({"corners": corners, "indices": table.faces.astype(np.int32)}))
    file.write("\n".join([*header, "end_header", ""]).encode())
    file.writelines(element.tobytes() for element in elements)


def _storable(values: ndarray) -> ndarray:
    if values.dtype.str[1:] in _TYPES:
        return values
    return values.astype(np.uint8 if values.dtype == bool else np.float64)
