"""Exact nearest neighbours for any k.

A group of queries gathers candidates into one shared list. From time to time it searches for the
distance that encloses k of them, lane by lane, and drops the rest. That costs a few passes over
the list, where sorted insertion would cost k.
"""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import ndarray
from torch import Tensor

from torchmanifold._kernels.lanes import WIDTH, Lanes, any_of, full_like, load, store, where
from torchmanifold._kernels.threads import extent, helper, kernel, run_all, spans
from torchmanifold.search.cpu import tree
from torchmanifold.search.sites import Sites

_FEW_AXES = 8  # beyond them, testing a small box costs more than measuring its sites
_SPARSE = 48  # sites for each query: the lanes of a group then lie far apart


def nearest(sites: Sites, queries: Sites, k: int) -> Tensor:
    points, bounds = sites.points.detach().numpy(), sites.bounds.numpy()
    axes, rows = extent(points.shape[1]), len(queries)
    boxes = tree.build(axes, points, int(bounds[-1]))
    found = np.empty((rows, k), np.int32)
    asked = queries.points.detach().numpy(), queries.ids.numpy(), queries is sites
    sparse = _SPARSE * rows < len(points)

    run_all(
        lambda span: _search(axes, points, bounds, boxes, *asked, sparse, found, *span),
        spans(rows, WIDTH * max(1, 768 // k // (1 + len(axes) // _FEW_AXES))),
    )
    return torch.from_numpy(found)


@helper
def _census(squared: ndarray, listed: int, limit: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """How many candidates lie within ``limit``, the farthest of them, and the nearest beyond."""
    within, farthest, next_out = full_like(limit, 0), full_like(limit, 0), full_like(limit, np.inf)
    for slot in range(listed):
        distance = load(squared, slot)
        inside = distance <= limit
        within = where(inside, within + 1, within)
        farthest = where(inside, max(distance, farthest), farthest)
        next_out = where(limit < distance, min(distance, next_out), next_out)
    return within, farthest, next_out


@helper
def _tighten(squared: ndarray, listed: int, bound: Lanes, k: int, most: int) -> tuple[Lanes, Lanes]:
    """A bound that encloses ``k`` to ``most`` candidates, and how many on it may count.

    The bracket snaps to real distances, so ties and far outliers cost one step each.
    """
    high_count, high, _ = _census(squared, listed, bound)
    high = where(high_count < k, bound, high)
    low, low_count = full_like(bound, 0), full_like(bound, 0)
    while True:
        searching = (most < high_count) & (low < high)
        if not any_of(searching):
            return high, k - low_count
        share = ((k + most) / 2 - low_count) / (high_count - low_count)
        guess = low + (high - low) * min(max(share, 0.125), 0.875)
        count, farthest, next_out = _census(squared, listed, where(guess < high, guess, low))
        enough, short = searching & (k <= count), searching & (count < k)
        high, high_count = where(enough, farthest, high), where(enough, count, high_count)
        low, low_count = where(short, next_out, low), where(short, count, low_count)


@helper
def _admit(distance: Lanes, bound: Lanes, ties: Lanes) -> tuple[Lanes, Lanes]:
    tied = distance == bound
    return (distance < bound) | (tied & (0 < ties)), where(tied, ties - 1, ties)


@helper
def _prune(squared: ndarray, candidates: ndarray, listed: int, bound: Lanes, ties: Lanes) -> int:
    kept = 0
    for slot in range(listed):
        distance = load(squared, slot)
        wanted, ties = _admit(distance, bound, ties)
        store(squared, kept, distance)
        candidates[np.uint64(kept)] = candidates[slot]
        kept += any_of(wanted)
    return kept


@helper
def _mark(squared: ndarray, listed: int, bound: Lanes, ties: Lanes, marks: ndarray) -> None:
    """Set one bit for each neighbour of each lane, 64 candidates to a word."""
    for word in range((listed + 63) >> 6):
        bits = full_like(marks, 0)
        for slot in range(64 * word, min(64 * word + 64, listed)):
            wanted, ties = _admit(load(squared, slot), bound, ties)
            bits = where(wanted, bits | (1 << (slot & 63)), bits)
        store(marks, word, bits)


@helper
def _collect(marks: ndarray, lane: int, candidates: ndarray, listed: int, row: ndarray) -> None:
    filled = np.uint64(0)
    for word in range((listed + 63) >> 6):
        bits = marks[word, lane]
        while bits:
            row[filled] = candidates[np.uint64(64 * word + trailing_zeros(bits))]
            bits, filled = bits & (bits - 1), filled + np.uint64(1)
    for slot in range(np.int64(filled), len(row)):
        row[slot] = -1


@helper
def _seed(
    axes: tuple,
    points: ndarray,
    boxes: ndarray,
    group: ndarray,
    lane: int,
    cloud: tuple[int, int],
    k: int,
    seeds: ndarray,
) -> None:
    """A first bound, from k sites near one query. The walk itself only heads for the first."""
    node = 1
    while 2 * node < len(boxes):
        child = tree.descend(axes, boxes, node, 0, group, lane)[0]
        for option in (child, child ^ 1):
            low, high = tree.sites_under(boxes, option)
            if min(high, cloud[1]) - max(low, cloud[0]) >= k:
                child = option
                break
        else:
            break
        node = child
    first, farthest = max(tree.sites_under(boxes, node)[0], cloud[0]), 0.0
    if first + k <= cloud[1]:
        for site in range(first, first + k):
            total = 0.0
            for axis in range(len(axes)):
                total += (np.float64(points[np.uint64(site), axis]) - group[axis, lane]) ** 2
            farthest = max(farthest, total)
        # The margin covers the rounding of the walk's own sums.
        seeds[0, lane] = min(1.01 * farthest + np.finfo(points.dtype).tiny, seeds[0, lane])


@kernel
def _search(
    axes: tuple,
    points: ndarray,
    bounds: ndarray,
    boxes: ndarray,
    queries: ndarray,
    ids: ndarray,
    at_home: bool,
    sparse: bool,
    found: ndarray,
    start: int,
    stop: int,
) -> None:
    k, live = found.shape[1], bounds[-1]
    loose = k + k // 4 + 2
    run = tree.LEAF if len(axes) <= _FEW_AXES else 8 * tree.LEAF
    room, ahead = min(2 * WIDTH * loose, live) + 4 * run, np.empty((run, WIDTH), points.dtype)
    squared, candidates = np.empty((room, WIDTH), points.dtype), np.empty(room, np.int32)
    group, ranges = np.empty((len(axes), WIDTH), points.dtype), np.empty((2, WIDTH), np.int32)
    marks, seeds = np.empty((room // 64 + 1, WIDTH), np.int64), np.empty((1, WIDTH), points.dtype)

    for base in range(start, stop, WIDTH):
        tree.fill_lanes(group, queries, len(axes), base)
        first, last = tree.cloud_ranges(ranges, ids, bounds, base)
        seeds[:] = np.finfo(points.dtype).max
        for lane in range(WIDTH * sparse):
            own = ranges[0, lane], ranges[1, lane]
            _seed(axes, points, boxes, group, lane, own, k, seeds)
        bound, listed, review = load(seeds, 0), 0, 2 * k if k > 1 else 4 * WIDTH
        node, trail = tree.start_at(boxes, base if at_home else -1)
        while node:
            low, high = tree.sites_under(boxes, node)
            near = tree.squared_gap(axes, boxes, node, group) < bound
            if any_of(near & (first < high) & (low < last)):
                if high - low > run:
                    node, trail = tree.descend(axes, boxes, node, trail, group)
                    continue
                if len(axes) > _FEW_AXES:
                    tree.squared_distances(axes, points, low, high - low, group, ahead)
                for site in range(low, min(high, live)):
                    if len(axes) > _FEW_AXES:
                        distance = load(ahead, site - low)
                    else:
                        distance = tree.squared_distance(axes, points, site, group)
                    distance = where((first <= site) & (site < last), distance, np.inf)
                    store(squared, listed, distance)
                    candidates[np.uint64(listed)] = site
                    listed += any_of(distance < bound)
                    if k == 1:
                        bound = min(distance, bound)
                if listed >= review:
                    bound, ties = _tighten(squared, listed, bound, k, loose)
                    listed = _prune(squared, candidates, listed, bound, ties)
                    review = 2 * listed
            node, trail = tree.advance(node, trail)

        bound, ties = _tighten(squared, listed, bound, k, k)
        _mark(squared, listed, bound, ties, marks)
        for lane in range(min(WIDTH, stop - base)):
            _collect(marks, lane, candidates, listed, found[base + lane])
