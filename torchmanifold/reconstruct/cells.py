"""A convex cell, cut down wall by wall. Each corner is known by the d walls that meet there.

Qhull could find the cells, but calling it costs more than clipping one outright.
"""

import numpy as np
from numpy import ndarray

from torchmanifold._kernels.threads import helper


@helper
def workspace(dim: int, k: int, room: int) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Walls as rows ``(normal, distance)``, the corners' walls and places, and a linear system."""
    corners = 4 * room  # a cell has more corners halfway through its clipping
    walls, places = np.empty((k + dim + 1, dim + 1)), np.empty((corners, dim))
    return walls, np.empty((corners, dim), np.int32), places, np.empty((dim, dim + 1))


@helper
def meet(tangents: tuple, work: tuple, corner: int) -> None:
    """Where a corner's walls meet, by elimination with pivoting."""
    walls, corners, places, system = work
    dim = len(tangents)
    for row in range(dim):
        for column in range(dim + 1):
            system[row, column] = walls[corners[corner, row], column]
    for step in range(dim):
        for row in range(step + 1, dim):
            if abs(system[row, step]) > abs(system[step, step]):
                for column in range(dim + 1):
                    swapped = system[row, column]
                    system[row, column], system[step, column] = system[step, column], swapped
        for row in range(dim):
            if row != step:
                factor = system[row, step] / system[step, step]
                for column in range(step + 1, dim + 1):
                    system[row, column] -= factor * system[step, column]
    for axis in range(dim):
        places[corner, axis] = system[axis, dim] / system[axis, axis]


@helper
def _has_edge(tangents: tuple, corners: ndarray, other: int, corner: int, left_out: int) -> bool:
    """Whether ``other`` has all the walls of ``corner``, but for one."""
    shared = 0
    for a in range(len(tangents)):
        for b in range(len(tangents)):
            shared += (a != left_out) & (corners[corner, a] == corners[other, b])
    return shared == len(tangents) - 1


@helper
def clip(tangents: tuple, work: tuple, count: int, wall: int) -> int:
    """Cut a cell of ``count`` corners with one more wall. Returns their new number, or -1."""
    walls, corners, places, _ = work
    dim, kept = len(tangents), count
    for corner in range(count - 1, -1, -1):
        height = 0.0
        for axis in range(dim):
            height += walls[wall, axis] * places[corner, axis]
        if not height <= walls[wall, dim]:
            kept -= 1
            for axis in range(dim):
                corners[corner, axis], corners[kept, axis] = (
                    corners[kept, axis],
                    corners[corner, axis],
                )
                places[corner, axis] = places[kept, axis]
    # Each edge from a lost corner to a kept one ends on the new wall.
    end = count
    for lost in range(kept, count):
        for left_out in range(dim):
            inner = False
            for other in range(kept, count):
                inner |= other != lost and _has_edge(tangents, corners, other, lost, left_out)
            if not inner:
                if end == len(corners):
                    return -1
                for axis in range(dim):
                    corners[end, axis] = wall if axis == left_out else corners[lost, axis]
                end += 1
    for corner in range(kept, kept + end - count):
        for axis in range(dim):
            corners[corner, axis] = corners[corner + count - kept, axis]
        meet(tangents, work, corner)
    return kept + end - count


@helper
def squared_radius(tangents: tuple, places: ndarray, corner: int) -> float:
    total = 0.0
    for axis in range(len(tangents)):
        total += places[corner, axis] ** 2
    return total
