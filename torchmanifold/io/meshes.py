"""OBJ, OFF and STL files, read through trimesh: one row for each vertex in the file."""

import io
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from trimesh.exchange import obj, off, stl
from trimesh.geometry import triangulate_quads

from torchmanifold.io.coordinates import Selection, tabulate
from torchmanifold.io.table import Columns, FormatError, Table


def read(path: Path, wanted: Selection) -> Table:
    loaded = _LOADERS[path.suffix.lower()](path.read_bytes())
    parts = list(loaded["geometry"].values()) if "geometry" in loaded else [loaded]
    if not parts:
        raise FormatError("it is cut short, or has no vertices")
    vertices = np.concatenate([part["vertices"] for part in parts])
    firsts = np.cumsum([0, *(len(part["vertices"]) for part in parts)])
    faces = [
        triangulate_quads(part["faces"]) + first
        for part, first in zip(parts, firsts, strict=False)
        if len(part.get("faces", ()))
    ]
    columns = dict(zip("xyz", vertices.T, strict=True))
    if (colours := parts[0].get("vertex_colors")) is not None:
        colours = (colours * 255 if colours.max() <= 1 else colours).round().astype(np.uint8)
        columns.update(zip(("red", "green", "blue"), colours.T, strict=False))
    return tabulate(columns, wanted, faces=np.concatenate(faces) if faces else None)


def write(file: BinaryIO, suffix: str, table: Table, fields: Columns) -> None:
    """OBJ, which has no place for fields. trimesh would round the coordinates, and has no lines."""
    np.savetxt(file, table.in_space, "v %.17g %.17g %.17g")
    if table.faces is not None:
        corners = table.faces.shape[1]
        np.savetxt(file, table.faces + 1, ("l" if corners == 2 else "f") + " %d" * corners)


def _obj(contents: bytes) -> dict[str, Any]:
    """Only the positions: given textures, normals or groups, trimesh drops and repeats vertices."""
    vertices: list[bytes] = []
    faces: list[bytes] = []
    contents = re.sub(rb"\\\r?\n|\xef\xbb\xbf", b" ", contents).replace(b"\r", b"\n")
    for kind, rest in re.findall(rb"(?im)^[ \t]*([vf])[ \t]+([^#\n]*)", contents):
        if kind in b"vV":
            if b"," in rest or len(rest.split()) < 3:
                raise FormatError(f"vertex {len(vertices) + 1} is not three numbers with points")
            vertices.append(b"v " + b" ".join(rest.split()))
        else:
            corners = (int(corner.partition(b"/")[0]) for corner in rest.split())
            numbers = (b"%d" % (i if i > 0 else len(vertices) + 1 + i) for i in corners)
            faces.append(b"f " + b" ".join(numbers))
    text = io.BytesIO(b"\n".join(vertices + faces))
    return obj.load_obj(text, skip_materials=True, maintain_order=True)


def _off(contents: bytes) -> dict[str, Any]:
    return off.load_off(io.BytesIO(re.sub(rb"(?i)off", b"OFF", contents, count=1)))


def _stl(contents: bytes) -> dict[str, Any]:
    return stl.load_stl(io.BytesIO(contents))


_LOADERS = {".obj": _obj, ".off": _off, ".stl": _stl}
