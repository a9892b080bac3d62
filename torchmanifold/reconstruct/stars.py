"""Stars of the weighted tangential Delaunay complex, and the weights that make them agree.

A vertex's star is dual to its power cell, cut with its own tangent space. Each corner of that cell
is a simplex: the vertex, and the d neighbours whose walls meet there. Qhull could find the cells,
but calling it costs more than clipping a cell outright, and the repair redoes many.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from torchmanifold._kernels.threads import extent, helper, kernel, run_all, spans

_HEAVIEST = 0.8  # squared distances to the nearest vertex: below 1, no cell loses its own vertex
_NUDGE = 1e-3  # of that, at first, to break the ties of a grid
_ROUNDS = 60
_WIDENINGS = (1, 8, 64)  # where the density jumps, the nearest vertices all lie to one side
_MOST_CANDIDATES = 2**26
_FAR = 100.0  # the first cell's size, in distances to the farthest candidate


class Vertices(NamedTuple):
    points: ndarray  # (n, D)
    frames: ndarray  # (n, d, D)
    candidates: ndarray  # for each vertex a run of others, nearest first
    runs: ndarray  # (n, 2): where each starts, and its length
    limits: ndarray  # the squared radius past which a simplex spans a hole
    weights: ndarray


class Stars(NamedTuple):
    others: ndarray  # (n, room, d): the other vertices of each simplex, ascending
    sizes: ndarray  # a size past the room means that the star did not fit


def agreeing_stars(
    points: ndarray, frames: ndarray, limits: ndarray, others: Callable[[ndarray, int], ndarray]
) -> Stars:
    """``others(vertices, k)`` gives the k nearest to each of some vertices, in order."""
    count, dim = frames.shape[:2]
    shape, room = (extent(dim), extent(points.shape[1])), 4 ** max(dim, 2)
    stars = Stars(np.empty((count, room, dim), np.int32), np.empty(count, np.int32))
    runs, due = np.empty((count, 2), np.int64), np.arange(count)
    candidates = np.empty(0, np.int32)
    for widening in _WIDENINGS:
        k = min(20 * 2**dim * widening, count - 1)
        if widening > 1 and not 0 < k * len(due) <= _MOST_CANDIDATES:
            break
        runs[due, 0], runs[due, 1] = len(candidates) + k * np.arange(len(due)), k
        candidates = np.concatenate([candidates, others(due, k).ravel()])
        if widening == 1:
            heaviest = _HEAVIEST * np.square(points - points[candidates[::k]]).sum(1)
            weights = _NUDGE * heaviest * np.random.default_rng(0).random(count)
        vertices = Vertices(points, frames, candidates, runs, limits, weights)
        stars = _rebuilt(shape, vertices, stars, due)
        due = np.flatnonzero(_repair(*shape, vertices, stars, heaviest, due))
    return stars


def _rebuilt(shape: tuple, vertices: Vertices, stars: Stars, due: ndarray) -> Stars:
    run_all(lambda span: _build(*shape, vertices, stars, due[slice(*span)]), spans(len(due), 64))
    crowded = np.flatnonzero(stars.sizes > stars.others.shape[1])
    if not len(crowded):
        return stars
    roomier = np.concatenate([stars.others, np.empty_like(stars.others)], 1)
    return _rebuilt(shape, vertices, Stars(roomier, stars.sizes), crowded)


@helper
def _workspace(dim: int, k: int, room: int) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Walls as rows ``(normal, distance)``, the corners' walls and places, and a linear system."""
    corners = 4 * room  # a cell has more corners halfway through its clipping
    walls, places = np.empty((k + dim + 1, dim + 1)), np.empty((corners, dim))
    return walls, np.empty((corners, dim), np.int32), places, np.empty((dim, dim + 1))


@helper
def _meet(tangents: tuple, work: tuple, corner: int) -> None:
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
def _clip(tangents: tuple, work: tuple, count: int, wall: int) -> int:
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
        _meet(tangents, work, corner)
    return kept + end - count


@helper
def _squared_radius(tangents: tuple, places: ndarray, corner: int) -> float:
    total = 0.0
    for axis in range(len(tangents)):
        total += places[corner, axis] ** 2
    return total


@kernel
def _star(
    tangents: tuple, axes: tuple, vertices: Vertices, stars: Stars, work: tuple, own: int
) -> None:
    points, frames, _, runs, limits, weights = vertices
    walls, corners, places, _ = work
    dim, k, candidates = len(tangents), runs[own, 1], vertices.candidates[runs[own, 0] :]

    # The first cell is a large simplex, whose walls come after the candidates'.
    for wall in range(dim + 1):
        for axis in range(dim):
            walls[k + wall, axis] = 1.0 if wall == dim else -1.0 * (axis == wall)
            corners[wall, axis] = k + axis + (axis >= wall)
        walls[k + wall, dim] = _FAR * np.sqrt(limits[own])
    for corner in range(dim + 1):
        _meet(tangents, work, corner)
    count, widest = dim + 1, np.inf

    for wall in range(k):
        other = candidates[wall]
        squared = 0.0
        for tangent in range(dim):
            walls[wall, tangent] = 0.0
        for axis in range(len(axes)):
            offset = points[other, axis] - points[own, axis]
            squared += offset * offset
            for tangent in range(dim):
                walls[wall, tangent] += 2 * offset * frames[own, tangent, axis]
        walls[wall, dim] = squared - weights[other] + weights[own]
        # A weight brings a wall nearer by at most its own share of the distance.
        if (1 - _HEAVIEST) ** 2 * squared > 4 * widest:
            break
        if walls[wall, dim] ** 2 > 4 * widest * squared:
            continue
        count = _clip(tangents, work, count, wall)
        if count < 0:
            stars.sizes[own] = stars.others.shape[1] + 1
            return
        widest = 0.0
        for corner in range(count):
            widest = max(widest, _squared_radius(tangents, places, corner))

    size = 0
    for corner in range(count):
        limit, real = limits[own], True
        for axis in range(dim):
            real &= corners[corner, axis] < k
            if real:
                limit = max(limit, limits[candidates[corners[corner, axis]]])
        if real and _squared_radius(tangents, places, corner) <= limit:
            if size < stars.others.shape[1]:
                for axis in range(dim):
                    other, slot = candidates[corners[corner, axis]], axis
                    while slot and stars.others[own, size, slot - 1] > other:
                        stars.others[own, size, slot] = stars.others[own, size, slot - 1]
                        slot -= 1
                    stars.others[own, size, slot] = other
            size += 1
    stars.sizes[own] = size


@kernel
def _build(tangents: tuple, axes: tuple, vertices: Vertices, stars: Stars, due: ndarray) -> None:
    work = _workspace(len(tangents), vertices.runs[due[0], 1], stars.others.shape[1])
    for own in due:
        _star(tangents, axes, vertices, stars, work, own)


@helper
def _is_shared(tangents: tuple, stars: Stars, own: int, simplex: int, slot: int) -> bool:
    """Whether the star of one other vertex has this simplex too."""
    other = stars.others[own, simplex, slot]
    for theirs in range(stars.sizes[other]):
        shared = 0
        for b in range(len(tangents)):
            vertex = stars.others[other, theirs, b]
            found = vertex == own
            for a in range(len(tangents)):
                found |= vertex == stars.others[own, simplex, a]
            if not found:
                break
            shared += 1
        if shared == len(tangents):
            return True
    return False


@kernel
def _disputes(tangents: tuple, stars: Stars, own: int) -> int:
    """How often another vertex lacks a simplex of this star."""
    total = 0
    for simplex in range(stars.sizes[own]):
        for slot in range(len(tangents)):
            total += not _is_shared(tangents, stars, own, simplex, slot)
    return total


@helper
def _add_link(stars: Stars, own: int, members: ndarray, count: int) -> int:
    for vertex in stars.others[own, : stars.sizes[own]].ravel():
        known = False
        for member in range(count):
            known |= members[member] == vertex
        if not known:
            members[count] = vertex
            count += 1
    return count


@kernel
def _repair(
    tangents: tuple, axes: tuple, vertices: Vertices, stars: Stars, heaviest: ndarray, due: ndarray
) -> ndarray:
    """Try new weights for the vertices in dispute, and keep those that settle something.

    Returns which vertices are still in dispute, or beside one that is.
    """
    np.random.seed(0)  # Numba's own generator, for this thread
    weights, k, room = vertices.weights, vertices.runs[:, 1].max(), stars.others.shape[1]
    most = min(k, 2 * room * len(tangents)) + 1  # in a link, before and after
    work, members = _workspace(len(tangents), k, room), np.empty(most, np.int64)
    saved = Stars(np.empty((most, room, len(tangents)), np.int32), np.empty(most, np.int32))
    suspect, patience = np.zeros(len(weights), np.bool_), np.full(len(weights), _ROUNDS)
    suspect[due] = True
    while suspect.any():
        for own in np.flatnonzero(suspect):
            patience[own] -= 1
            if patience[own] < 0 or not _disputes(tangents, stars, own):
                suspect[own] = False
                continue
            members[0], weight = own, weights[own]
            count = _add_link(stars, own, members, 1)
            saved.others[0], saved.sizes[0] = stars.others[own], stars.sizes[own]
            weights[own] = heaviest[own] * np.random.random()
            _star(tangents, axes, vertices, stars, work, own)
            fits = stars.sizes[own] <= room
            if fits:
                count = _add_link(stars, own, members, count)
            stars.others[own], stars.sizes[own] = saved.others[0], saved.sizes[0]

            change = 0
            for member in range(count):
                vertex = members[member]
                saved.others[member], saved.sizes[member] = (
                    stars.others[vertex],
                    stars.sizes[vertex],
                )
                change -= _disputes(tangents, stars, vertex)
            for vertex in members[:count]:
                _star(tangents, axes, vertices, stars, work, vertex)
                fits &= stars.sizes[vertex] <= room
            if fits:
                for vertex in members[:count]:
                    change += _disputes(tangents, stars, vertex)
            if fits and change <= 0:
                for vertex in members[:count]:
                    suspect[vertex] = True
            else:
                weights[own] = weight
                for member in range(count):
                    vertex = members[member]
                    stars.others[vertex], stars.sizes[vertex] = (
                        saved.others[member],
                        saved.sizes[member],
                    )

    for own in np.flatnonzero(patience < _ROUNDS):
        if _disputes(tangents, stars, own):
            suspect[own] = True
            for vertex in members[: _add_link(stars, own, members, 0)]:
                suspect[vertex] = True
    return suspect
