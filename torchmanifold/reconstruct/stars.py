"""Stars of the weighted tangential Delaunay complex.

A vertex's star is dual to its power cell, cut with its own tangent space. Each corner of that cell
is a simplex: the vertex, and the d neighbours whose walls meet there.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from torchmanifold._kernels.threads import kernel, run_all, spans
from torchmanifold.reconstruct.cells import clip, meet, squared_radius, workspace

HEAVIEST = 0.8  # squared distances to the nearest vertex: below 1, no cell loses its own vertex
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


def rebuilt(shape: tuple, vertices: Vertices, stars: Stars, due: ndarray) -> Stars:
    run_all(lambda span: _build(*shape, vertices, stars, due[slice(*span)]), spans(len(due), 64))
    crowded = np.flatnonzero(stars.sizes > stars.others.shape[1])
    if not len(crowded):
        return stars
    roomier = np.concatenate([stars.others, np.empty_like(stars.others)], 1)
    return rebuilt(shape, vertices, Stars(roomier, stars.sizes), crowded)


@kernel
def build_star(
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
        meet(tangents, work, corner)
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
        if (1 - HEAVIEST) ** 2 * squared > 4 * widest:
            break
        if walls[wall, dim] ** 2 > 4 * widest * squared:
            continue
        count = clip(tangents, work, count, wall)
        if count < 0:
            stars.sizes[own] = stars.others.shape[1] + 1
            return
        widest = 0.0
        for corner in range(count):
            widest = max(widest, squared_radius(tangents, places, corner))

    size = 0
    for corner in range(count):
        limit, real = limits[own], True
        for axis in range(dim):
            real &= corners[corner, axis] < k
            if real:
                limit = max(limit, limits[candidates[corners[corner, axis]]])
        if real and squared_radius(tangents, places, corner) <= limit:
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
    work = workspace(len(tangents), vertices.runs[due[0], 1], stars.others.shape[1])
    for own in due:
        build_star(tangents, axes, vertices, stars, work, own)
