"""Pass the sign of the normal along the most trustworthy spanning forest of the neighbour graph."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from torchmanifold._kernels.threads import extent, helper, kernel, run_all, spans

_GRADES = 127  # levels of trust: few enough to sort by counting


def propagate_signs(points: Tensor, normals: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's connected piece, and whether to flip it to agree with the piece.

    Joining pieces is sequential, so this runs on the CPU for every device.
    """
    arrays = [part.cpu().contiguous().numpy() for part in (points, normals, index)]
    grades, axes = np.empty(index.shape, np.int8), extent(points.shape[1])
    run_all(lambda span: _grade(axes, *arrays, grades, *span), spans(len(index), 1024))
    pieces, flips = join(arrays[2], grades)
    return torch.from_numpy(pieces).to(points.device), torch.from_numpy(flips).to(points.device)


@kernel
def _grade(
    axes: tuple,
    points: ndarray,
    normals: ndarray,
    index: ndarray,
    grades: ndarray,
    start: int,
    stop: int,
) -> None:
    """Trust in each link, negative where its normals disagree, and 0 for no link.

    Mirroring a normal across the middle of the chord carries it exactly along any circle, and so
    around a tight fold too. Chords that leave the surface may cross to another sheet: trust them
    last.
    """
    for i in range(start, stop):
        for slot in range(index.shape[1]):
            j = index[i, slot]
            length = cosine = own = other = 0.0
            for axis in range(len(axes)):
                chord = np.float64(points[j, axis] - points[i, axis])
                length, cosine = (
                    length + chord * chord,
                    cosine + normals[i, axis] * normals[j, axis],
                )
                own, other = own + chord * normals[i, axis], other + chord * normals[j, axis]
            if j < 0 or not length > 0:
                grades[i, slot] = 0
                continue
            agreement = cosine - 2 * own * other / length
            trust = abs(agreement) * (1 - np.sqrt(max(own * own, other * other) / length))
            grade = 1 + int((_GRADES - 1) * min(max(trust, 0.0), 1.0))
            grades[i, slot] = grade if agreement > 0 else -grade


@helper
def _root(parents: ndarray, flips: ndarray, i: int) -> tuple[int, bool]:
    """The root of a piece, and the flip relative to it. Halves the path on the way."""
    flipped = False
    while parents[i] != i:
        parent = parents[i]
        parents[i], flips[i] = parents[parent], flips[i] ^ flips[parent]
        flipped, i = flipped ^ flips[i], parents[i]
    return i, flipped


@kernel
def join(index: ndarray, grades: ndarray) -> tuple[ndarray, ndarray]:
    """Kruskal's algorithm, keeping each point's flip relative to its parent."""
    count, k = index.shape
    targets, flat = index.ravel(), grades.ravel()
    starts = np.zeros(_GRADES + 2, np.int64)
    for grade in flat:
        starts[_GRADES - abs(grade) + 1] += 1
    for rank in range(_GRADES + 1):
        starts[rank + 1] += starts[rank]
    links, real = np.empty(len(flat), np.int64), starts[_GRADES]
    for link in range(len(flat)):
        rank = _GRADES - abs(flat[link])
        links[starts[rank]] = link
        starts[rank] += 1

    parents, sizes, flips = np.arange(count), np.ones(count, np.int64), np.zeros(count, np.bool_)
    for link in links[:real]:
        own, other = np.int64(np.uint64(link) // np.uint64(k)), np.int64(targets[np.uint64(link)])
        if parents[np.uint64(own)] == parents[np.uint64(other)]:  # as nearly all links find
            continue
        a, flip_a = _root(parents, flips, own)
        b, flip_b = _root(parents, flips, other)
        if a != b:
            a, b = (a, b) if sizes[a] >= sizes[b] else (b, a)
            parents[b], flips[b] = a, flip_a ^ flip_b ^ (flat[link] < 0)
            sizes[a] += sizes[b]
    for i in range(count):
        parents[i], flips[i] = _root(parents, flips, i)
    return parents, flips
