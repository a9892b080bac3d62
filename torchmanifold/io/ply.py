"""PLY files, read through trimesh. Its writer rounds to float32, so the writer is our own."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy import ndarray

from torchmanifold.io.coordinates import Selection, tabulate
from torchmanifold.io.table import Columns, FormatError, Table, record_blocks, record_type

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
_BUILT_IN = ("nx", "ny", "nz", "quality")


def read(path: Path, wanted: Selection) -> Table:
    from trimesh.exchange.ply import load_ply

    contents, crs = _tidied(path.read_bytes())
    try:
        loaded = load_ply(io.BytesIO(contents), fix_texture=False, skip_materials=True)
    except ValueError as error:
        if not re.match(rb"(?s)ply\s+format\s+binary.{0,9999}?property list", contents):
            raise
        raise FormatError(
            "it is cut short, or is binary with faces of several sizes. Save those as triangles"
        ) from error
    vertex = loaded["metadata"]["_ply_raw"]["vertex"]
    if not vertex["length"]:
        return Table(np.empty((0, 3)), ("x", "y", "z"))
    scalars = [name for name, kind in vertex["properties"].items() if "$LIST" not in kind]
    columns = {name: np.asarray(vertex["data"][name]).reshape(-1) for name in scalars}
    if any(len(c) != vertex["length"] or c.dtype == object for c in columns.values()):
        raise FormatError(
            f"it is cut short or does not match the {vertex['length']:,} vertices in its header"
        )
    return tabulate(columns, wanted, faces=loaded.get("faces"), crs=crs)


def _tidied(contents: bytes) -> tuple[bytes, str]:
    """The file without the liberties that trimesh would misread, and its coordinate system."""
    parts = re.match(
        rb"(?is)(?:\xef\xbb\xbf)?\s*(ply\s.*?[\r\n]\s*end_header[ \t]*(\r?\n|\r))", contents
    )
    if not parts:
        raise FormatError("it has no header from 'ply' to 'end_header'")
    lines = [line.strip() for line in parts[1].splitlines()]
    header = b"\n".join(line for line in lines if not re.match(rb"(?i)$|comment|obj_info", line))
    header = re.sub(rb"(?im)(?<=\s)[xyz]$|^\w+(?:[ \t]+\w+)?", lambda m: m[0].lower(), header)
    if not all(re.search(rb"(?m)^property\s+\w+\s+%c$" % axis, header) for axis in b"xyz"):
        raise FormatError("its vertices need the properties x, y and z")
    body = contents[parts.end() :]
    if re.search(rb"(?m)^format\s+ascii", header):
        # Text keeps every digit that it was written with, whatever type the header claims.
        header = re.sub(rb"(?m)^property\s+float(32)?(?=\s+[xyz]$)", b"property double", header)
        body = b"\n".join(line for line in body.splitlines() if line.strip())
        if b"," in body:
            raise FormatError("its numbers have commas; PLY needs decimal points and spaces")
    crs = re.search(rb"(?m)^comment crs (.*?)\r?$", parts[1])
    return header + b"\n" + body, crs[1].decode() if crs else ""


def write(file: BinaryIO, suffix: str, table: Table, fields: Columns) -> None:
    columns = dict(zip("xyz", table.in_space.T, strict=True))
    types = {axis: _storable(column) for axis, column in columns.items()}
    results = replace(table, attributes={}).flat(fields)
    for name, column in table.flat({}).items():
        if column.dtype.kind in "biuf" and name not in results:
            name = re.sub(r"[^!-~]", "_", name)
            name += f"_{len(columns)}" if name in columns else ""
            is_colour = name in ("red", "green", "blue") and _holds("u1", column)
            columns[name], types[name] = column, np.dtype("u1") if is_colour else _storable(column)
    for name, column in results.items():
        # Viewers expect float32, and CloudCompare shows only the fields with this prefix.
        name = name if name in _BUILT_IN else f"scalar_{name}"
        columns[name] = column
        types[name] = np.dtype("f4") if column.dtype.kind == "f" else _storable(column)

    header = ["ply", "format binary_little_endian 1.0"]
    header += [f"comment crs {' '.join(table.crs.split())}"] if table.crs else []
    header += [f"element vertex {len(table.points)}"]
    header += [f"property {_TYPES[kind.str[1:]]} {name}" for name, kind in types.items()]
    cells = {} if table.faces is None else {"corners": table.faces.astype(np.int32)}
    if table.faces is not None and table.faces.shape[1] == 2:
        header += [
            f"element edge {len(table.faces)}",
            "property int vertex1",
            "property int vertex2",
        ]
    elif table.faces is not None:
        header += [f"element face {len(table.faces)}", "property list uchar int vertex_indices"]
        cells = {"count": np.full(len(table.faces), table.faces.shape[1], np.uint8), **cells}
    file.write("\n".join([*header, "end_header", ""]).encode())
    file.writelines(record_blocks(columns, record_type(columns, types)))
    if cells:
        file.writelines(record_blocks(cells, record_type(cells)))


def _storable(column: ndarray) -> np.dtype:
    if column.dtype.str[1:] in _TYPES:
        return column.dtype
    return np.dtype("u1" if column.dtype == bool else "i4" if _holds("i4", column) else "f8")


def _holds(kind: str, column: ndarray) -> bool:
    return column.dtype.kind in "iu" and bool((column.astype(kind) == column).all())
