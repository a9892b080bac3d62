"""The Point Cloud Library's files, read through pypcd4."""

import io
import re
from pathlib import Path

import numpy as np
from pypcd4 import MetaData, PointCloud

from torchmanifold.io.coordinates import Selection, tabulate
from torchmanifold.io.table import FormatError, Table


def read(path: Path, wanted: Selection) -> Table:
    contents = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    end = re.search(rb"(?im)(^|\r)[ \t]*DATA[ \t]+\w+[ \t]*(\r?\n|\r|$)", contents)
    if not end:
        raise FormatError("it has no header that ends in a DATA line")
    lines = [
        " ".join(line.split()) for line in contents[: end.end()].decode("latin-1").splitlines()
    ]
    lines = [line for line in lines if line and line[0] != "#"]
    lines[-1], body = lines[-1].lower().replace("data", "DATA"), contents[end.end() :]
    header = MetaData.parse_header(lines)
    if lines[-1] == "DATA ascii" and header.points:
        # Text keeps every digit that it was written with, whatever size the header claims.
        kinds = header.build_dtype().descr
        dtype = [
            (name, "f8" if name.lower() in ("x", "y", "z") else kind) for name, kind, *_ in kinds
        ]
        rows = np.loadtxt(body.splitlines(), dtype, ndmin=1)
    else:
        tidied = "\n".join([*lines, ""]).encode("latin-1") + body
        rows = PointCloud.from_fileobj(io.BufferedReader(io.BytesIO(tidied))).pc_data
    if len(rows) != header.points:
        raise FormatError(f"it is cut short or does not match its count of {header.points:,}")
    columns = {name: rows[name] for name in rows.dtype.names or () if name[0] != "#"}  # padding
    packed = next((name for name in ("rgb", "rgba") if name in columns), None)
    if packed and columns[packed].itemsize == 4:
        channels = columns.pop(packed).copy().view(np.uint8).reshape(-1, 4).T
        columns |= {"red": channels[2], "green": channels[1], "blue": channels[0]}
    return tabulate(columns, wanted)
