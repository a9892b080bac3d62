"""Choose weights for the vertices that make their stars agree."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from torchmanifold._kernels.threads import extent, helper, kernel
from torchmanifold.reconstruct.cells import workspace
from torchmanifold.reconstruct.stars import HEAVIEST, Stars, Vertices, build_star, rebuilt

_NUDGE = 1e-3  # of that, at first, to break the ties of a grid
_ROUNDS = 60
_WIDENINGS = (1, 8, 64)  # where the density jumps, the nearest vertices all lie to one side
_MOST_CANDIDATES = 2**26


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
            heaviest = HEAVIEST * np.square(points - points[candidates[::k]]).sum(1)
            weights = _NUDGE * heaviest * np.random.default_rng(0).random(count)
        vertices = Vertices(points, frames, candidates, runs, limits, weights)
        stars = rebuilt(shape, vertices, stars, due)
        due = np.flatnonzero(_repair(*shape, vertices, stars, heaviest, due))
    return stars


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
    work, members = workspace(len(tangents), k, room), np.empty(most, np.int64)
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
            build_star(tangents, axes, vertices, stars, work, own)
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
                build_star(tangents, axes, vertices, stars, work, vertex)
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
