"""One self-contained page: a cloud to turn, its fields, their histograms and a summary."""

import base64
import json
from importlib.resources import files
from typing import Any, BinaryIO

import numpy as np
from matplotlib import colormaps
from numpy import ndarray

from torchmanifold._view import some_rows, view_of
from torchmanifold.io.table import Columns, Table

_MOST_POINTS, _MOST_FIELDS = 150_000, 40
_BINS = 40


def write_report(
    file: BinaryIO, title: str, table: Table, fields: Columns, featured: str, lines: dict[str, str]
) -> None:
    rows, view = some_rows(table.points, _MOST_POINTS), view_of(table.points)
    places = view.points(table.points[rows])
    places = np.pad(places, [(0, 0), (0, 3 - places.shape[1])])
    if len(rows):  # the page has only float32, and a far outlier must not shrink the rest
        places -= np.quantile(places, (0.001, 0.999), axis=0).mean(0)
        places /= np.quantile(np.linalg.norm(places, axis=1), 0.998) or 1
    columns = table.flat(fields)
    results = (name for name in columns if name not in table.attributes)
    names = [
        n for n in dict.fromkeys([featured, *results, *columns]) if columns[n].dtype.kind in "biuf"
    ]
    whole = table.faces is not None and len(rows) == len(table.points)
    cells = table.faces if table.faces is not None and whole else np.empty((0, 3))
    triangles, rings = (cells, cells[:0]) if cells.shape[1] == 3 else (cells[:0], cells)
    data = {
        "title": title,
        "summary": list(lines.items()),
        "note": f"Showing {len(rows):,} of {len(table.points):,} points"
        + ", by their principal components" * (table.points.shape[1] > 3),
        "points": _encoded(places, "<f4"),
        "edges": _encoded(np.stack([rings, np.roll(rings, 1, 1)], 2), "<u4"),
        "triangles": _encoded(triangles, "<u4"),
        "fields": [_field(name, columns[name], rows) for name in names[:_MOST_FIELDS]],
        "colours": colormaps["viridis"](np.arange(255), bytes=True)[:, :3].tolist(),
    }
    page = files("torchmanifold.io").joinpath("report.html").read_text("utf-8")
    # Without "<", no text can end the script element or start another.
    file.write(page.replace("{{data}}", json.dumps(data).replace("<", "\\u003c")).encode())


def _field(name: str, column: ndarray, rows: ndarray) -> dict[str, Any]:
    """The histogram of all rows, and a shade for each shown one: 255 where it has no value."""
    values = column.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, median, high = np.quantile(finite, (0.01, 0.5, 0.99)) if len(finite) else (0, 0, 0)
    if len(finite) and (low == high or column.dtype.kind != "f"):
        low, high = finite.min(), finite.max()
    span = (high - low) or 1
    counts = np.histogram(np.clip((finite - low) / span, 0, 1), _BINS, (0, 1))[0]
    shades = np.nan_to_num(254 * np.clip((values[rows] - low) / span, 0, 1), nan=255)
    return {
        "name": name,
        "labels": [f"{x:.4g}" for x in (low, high, median)],
        "missing": len(values) - len(finite),
        "counts": counts.tolist(),
        "shades": _encoded(shades, "u1"),
    }


def _encoded(array: ndarray, dtype: str) -> str:
    return base64.b64encode(array.astype(dtype).tobytes()).decode()
