"""Pictures, with matplotlib. Points with more than three coordinates are shown by PCA.

Each function draws one cloud and returns its axes. Pass them on as ``ax`` to draw over it, in the
same view. Other keywords go to matplotlib.

Examples:
    >>> points = tm.datasets.dumbbell(2000).points
    >>> ax = tm.plot.cloud(points, tm.estimate_geometry(points).max_curvature, label="curvature")
    >>> ax = tm.plot.reach(points, tm.estimate_reach(points), ax=ax)
"""

import weakref
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.collections import LineCollection
from matplotlib.colors import LightSource
from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection
from numpy import ndarray

from torchmanifold._cloud import Array, as_real, pack_one
from torchmanifold._view import View, some_rows, view_of
from torchmanifold.geometry import Reach
from torchmanifold.reconstruct import Mesh, Ridge
from torchmanifold.reconstruct.mesh import faces_of
from torchmanifold.search import farthest_points

__all__ = ["cloud", "frames", "mesh", "reach", "ridge"]

_MOST_POINTS = 100_000
_VIEWS: weakref.WeakKeyDictionary[Any, View] = weakref.WeakKeyDictionary()


def cloud(
    points: Array, values: Array | None = None, *, label: str = "", ax: Any = None, **style: Any
) -> Any:
    """Up to 100,000 of the ``(N, D)`` points, coloured by ``(N,)`` values. NaN is grey."""
    table = _table(points)
    ax, view = _axes(ax, table)
    rows = some_rows(table, _MOST_POINTS)
    size = float(np.clip(60_000 / max(len(rows), 1), 1, 12))
    defaults: dict[str, Any] = {"s": size, "linewidths": 0}
    if view.axes.shape[1] == 3:
        defaults["depthshade"] = values is None
    if values is None:
        defaults["color"] = "0.65"
    else:
        colours = as_real(values, "values").double().numpy(force=True)
        if colours.shape != table.shape[:1]:
            raise ValueError(
                f"values must have shape {table.shape[:1]}, one for each point, got "
                f"{colours.shape}. Pick a column, or take a norm."
            )
        defaults |= _colouring(colours[rows])
    dots = ax.scatter(*view.points(table[rows]).T, **defaults | style)
    if values is not None and label:
        ax.figure.colorbar(dots, ax=ax, label=label, shrink=0.7)
    return _framed(ax)


def frames(points: Array, vectors: Array, *, count: int = 300, ax: Any = None, **style: Any) -> Any:
    """Strokes at ``count`` evenly spread points, a colour for each column.

    ``vectors`` are ``(N, D, d)`` frames or principal directions, or ``(N, D)`` normals.
    """
    table, columns = _table(points), as_real(vectors, "vectors").numpy(force=True)
    if columns.shape[:2] != table.shape or columns.ndim > 3:
        raise ValueError(
            f"vectors must have shape {table.shape}, or one more axis, got {columns.shape}."
        )
    ax = ax or cloud(points)
    view, rows = _axes(ax, table)[1], farthest_points(table, min(count, len(table))).numpy()
    centres = view.points(table[rows])
    length = 0.35 * np.linalg.norm(centres[:-1] - centres[-1], axis=1).min() if len(rows) > 1 else 1
    # A normal has a side, and a tangent has none.
    ends = np.array([0, 3] if columns.ndim == 2 else [-1, 1])[:, None] * length
    for place, column in enumerate(np.moveaxis(np.atleast_3d(columns[rows]), 2, 0)):
        strokes = centres[:, None] + ends * view.vectors(column)[:, None]
        _lines(ax, strokes, **{"colors": f"C{place}", "linewidths": 1.2} | style)
    return _framed(ax)


def reach(points: Array, result: Reach, *, ax: Any = None, **style: Any) -> Any:
    """The witness pair of ``estimate_reach``, and the largest ball that fits there."""
    table = _table(points)
    ax = ax or cloud(points)
    if not result.value.isfinite():
        return ax
    view, radius = _axes(ax, table)[1], float(result.value.detach())
    style = {"color": "C3"} | style
    ax.plot(*view.points(table[result.pair.cpu().numpy()]).T, marker="o", zorder=9, **style)
    centre = view.points(result.centre.numpy(force=True))
    turn = np.linspace(0, 2 * np.pi, 65)
    circle = np.stack([np.cos(turn), np.sin(turn)], 1)
    if len(centre) == 2:
        rings = circle[None]
    else:
        parallels = [
            np.insert(np.cos(a) * circle, 2, np.sin(a), 1) for a in np.linspace(-1.2, 1.2, 7)
        ]
        meridians = [
            circle @ [[np.cos(a), np.sin(a), 0], [0, 0, 1]] for a in np.arange(6) * np.pi / 6
        ]
        rings = np.array(parallels + meridians)
    _lines(ax, centre + radius * rings, colors=style["color"], linewidths=0.8, zorder=8)
    return _framed(ax)


def mesh(result: Mesh, *, ax: Any = None, **style: Any) -> Any:
    """A shaded surface with its boundary in red, or the edges of any other complex."""
    table, simplices = _table(result.vertices), result.simplices.cpu()
    ax, view = _axes(ax, table)
    places = view.points(table)
    if simplices.shape[1] == 3 and places.shape[1] == 3:
        look = {"facecolors": "#c9d7ea", "shade": True, "lightsource": LightSource(300, 55)}
        ax.add_collection3d(Poly3DCollection(places[simplices], **look | style))
        _lines(ax, places[result.boundary.cpu()], colors="C3", linewidths=0.8)
    else:
        _lines(ax, places[faces_of(simplices, 2)], **{"colors": "C0", "linewidths": 1} | style)
    return _framed(ax)


def ridge(points: Array, result: Ridge, *, ax: Any = None, **style: Any) -> Any:
    """The ridge in red, over its samples."""
    ax = ax or cloud(points)
    look: dict[str, Any] = {"color": "C3", "s": 4 if result.frames.shape[2] else 40}
    return cloud(result.points, ax=ax, **look | style)


def _table(points: Array) -> ndarray:
    return pack_one(points, "A picture").points.double().numpy(force=True)


def _axes(ax: Any, table: ndarray) -> tuple[Any, View]:
    view = _VIEWS[ax] if ax in _VIEWS.keys() else view_of(table)  # noqa: SIM118
    in_space = view.axes.shape[1] == 3
    if ax is None:
        figure = pyplot.figure(layout="constrained")
        ax = figure.add_subplot(projection="3d" if in_space else None)
    if in_space != (ax.name == "3d") or len(view.origin) != table.shape[1]:
        raise ValueError(
            f"These axes cannot show points in R^{table.shape[1]}. Make new ones, with "
            "projection='3d' for three coordinates or more."
        )
    if in_space:
        ax.computed_zorder = False  # later layers lie on top
    _VIEWS[ax] = view
    return ax, view


def _colouring(values: ndarray) -> dict[str, Any]:
    """A scale that a few wild values do not flatten, centred if both signs matter."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, (0.02, 0.98)) if len(finite) else (0, 1)
    if low == high and len(finite):
        low, high = finite.min(), finite.max()
    signed = low < 0 < high and min(-low, high) > 0.05 * (high - low)
    low, high = (-max(-low, high), max(-low, high)) if signed else (low, high)
    colours = pyplot.get_cmap("coolwarm" if signed else "viridis").with_extremes(bad="0.7")
    shown = np.clip(values, -1e300, 1e300)
    return {"c": shown, "cmap": colours, "vmin": low, "vmax": high, "plotnonfinite": True}


def _lines(ax: Any, lines: ndarray, **style: Any) -> None:
    lines = lines[np.isfinite(lines).all((1, 2))]
    if len(lines) and ax.name == "3d":
        ax.add_collection3d(Line3DCollection(lines, **style))
    elif len(lines):
        ax.add_collection(LineCollection(list(lines), **style))
        ax.autoscale_view()


def _framed(ax: Any) -> Any:
    ax.set_aspect("equal")
    return ax
