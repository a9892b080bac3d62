"""LAS and LAZ files, through laspy."""

import copy
import math
import re
from pathlib import Path
from typing import BinaryIO

import laspy
import numpy as np
from laspy.vlrs.known import WktCoordinateSystemVlr
from numpy import ndarray

from torchmanifold.io.coordinates import Selection, tabulate
from torchmanifold.io.table import Columns, FormatError, Table

_CHUNK = 2**20
_FINEST = 2**30  # steps across a cloud: half of the range of the stored integers


def read(path: Path, wanted: Selection) -> Table:
    with laspy.open(path) as reader:
        header = reader.header
        names = ["x", "y", "z", *list(header.point_format.dimension_names)[3:]]
        empty = laspy.ScaleAwarePointRecord.zeros(0, header=header)
        # In chunks, so that a false count fails before it has taken the memory.
        parts = {name: [np.array(empty[name])] for name in names}
        for chunk in reader.chunk_iterator(_CHUNK):
            for name in names:
                parts[name].append(np.array(chunk[name]))
    columns = {name: np.concatenate(parts.pop(name)) for name in names}
    if len(columns["x"]) != header.point_count:
        raise FormatError(f"it is cut short of the {header.point_count:,} points in its header")
    records = [*header.vlrs, *(header.evlrs or ())]
    crs = next((r.string for r in records if isinstance(r, WktCoordinateSystemVlr)), "")
    return tabulate(columns, wanted, crs=crs, las_header=header)


def write(file: BinaryIO, suffix: str, table: Table, fields: Columns) -> None:
    """Results become extra dimensions. A header that came from LAS is kept, with its records."""
    points, columns = table.in_space, table.flat(fields)
    inherited = table.las_header is not None and table.names == ("x", "y", "z")
    header = copy.deepcopy(table.las_header) if inherited else _header(points, columns, table.crs)
    stored: Columns = {}
    for name, column in columns.items():
        if column.dtype.kind not in "biuf":
            continue
        known = [*header.point_format.dimension_names, "x", "y", "z"]
        if name not in known or not (inherited or _holds(header, name, column)):
            name = re.sub(r"[^!-~]", "_", name)[:29]
            name += f"_{len(stored)}" if name in known else ""
            result = name not in table.attributes and column.dtype.kind == "f"
            kind = np.uint8 if column.dtype == bool else np.float32 if result else column.dtype
            header.add_extra_dim(laspy.ExtraBytesParams(name, kind))
        stored[name] = column
    with laspy.open(
        file, "w", header=header, do_compress=suffix == ".laz", closefd=False
    ) as writer:
        for start in range(0, len(points), _CHUNK):
            rows = slice(start, start + _CHUNK)
            chunk = laspy.ScaleAwarePointRecord.zeros(len(points[rows]), header=header)
            chunk.x, chunk.y, chunk.z = points[rows].T.astype(np.float64)
            for name, column in stored.items():
                chunk[name] = column[rows]
            writer.write_points(chunk)
        if header.evlrs:
            writer.write_evlrs(header.evlrs)


def _header(points: ndarray, columns: Columns, crs: str) -> laspy.LasHeader:
    header = laspy.LasHeader(version="1.4", point_format=7 if "red" in columns else 6)
    if len(points):
        low, extent = points.min(0).astype(np.float64), float(np.ptp(points, axis=0).max())
        step = 10.0 ** math.ceil(math.log10((extent or 1) / _FINEST))
        header.offsets, header.scales = np.floor(low / step / 1e6) * step * 1e6, np.full(3, step)
    if crs:
        header.vlrs.append(WktCoordinateSystemVlr(crs))
        header.global_encoding.wkt = True
    return header


def _holds(header: laspy.LasHeader, name: str, column: ndarray) -> bool:
    """Whether the standard dimension of this name keeps every value."""
    if name.lower() in ("x", "y", "z"):
        return False
    dimension = header.point_format.dimension_by_name(name)
    if dimension.kind == laspy.DimensionKind.FloatingPoint:
        return True
    whole = (column == np.round(column)).all()
    return bool(whole and ((dimension.min <= column) & (column <= dimension.max)).all())
