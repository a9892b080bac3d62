"""An implicit binary tree of boxes over ordered sites, and the walk through it.

Node 1 is the root and node i has the children 2i and 2i + 1. A walk needs no stack: the bits of
its ``trail`` say which ancestors still have a sibling to visit.
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numpy import ndarray

from torchmanifold._kernels.lanes import WIDTH, Lanes, full_like, load, store
from torchmanifold._kernels.threads import helper, kernel

LEAF = 16


@kernel
def build(axes: tuple, points: ndarray, live: int) -> ndarray:
    """``(nodes, 2, D)`` lowest and highest corners around the first ``live`` points, less NaN."""
    leaves = 1
    while leaves * LEAF < live:
        leaves *= 2
    boxes = np.empty((2 * leaves, 2, len(axes)), points.dtype)
    for leaf in range(leaves):
        for axis in range(len(axes)):
            low, high = np.inf, -np.inf
            for site in range(leaf * LEAF, min((leaf + 1) * LEAF, live)):
                x = points[np.uint64(site), axis]
                low, high = x if x < low else low, x if x > high else high
            boxes[leaves + leaf, 0, axis], boxes[leaves + leaf, 1, axis] = low, high
    for node in range(leaves - 1, 0, -1):
        for axis in range(len(axes)):
            boxes[node, 0, axis] = min(boxes[2 * node, 0, axis], boxes[2 * node + 1, 0, axis])
            boxes[node, 1, axis] = max(boxes[2 * node, 1, axis], boxes[2 * node + 1, 1, axis])
    return boxes


@helper
def fill_lanes(lanes: ndarray, rows: ndarray, width: int, start: int) -> None:
    """Transpose a group of rows into vectors. Lanes past the last row repeat it."""
    for lane in range(WIDTH):
        for column in range(width):
            lanes[column, lane] = rows[min(start + lane, len(rows) - 1), column]


@helper
def cloud_ranges(lanes: ndarray, ids: ndarray, bounds: ndarray, start: int) -> tuple[Lanes, Lanes]:
    """The first site of each query's cloud, and the one after its last."""
    for lane in range(WIDTH):
        cloud = ids[min(start + lane, len(ids) - 1)]
        lanes[0, lane], lanes[1, lane] = bounds[cloud], bounds[cloud + 1]
    return load(lanes, 0), load(lanes, 1)


@helper
def sites_under(boxes: ndarray, node: int) -> tuple[int, int]:
    leaves = len(boxes) >> 1
    height = leading_zeros(node) - leading_zeros(leaves)
    start = ((node << height) - leaves) * LEAF
    return start, start + (LEAF << height)


@helper
def squared_gap(axes: tuple, boxes: ndarray, node: int, queries: ndarray) -> Lanes:
    total = full_like(boxes, 0)
    for axis in range(len(axes)):
        x = load(queries, axis)
        gap = max(min(x, boxes[np.uint64(node), 1, axis]), boxes[np.uint64(node), 0, axis]) - x
        total = total + gap * gap
    return total


@helper
def squared_distance(axes: tuple, points: ndarray, site: int, queries: ndarray) -> Lanes:
    total = full_like(points, 0)
    for axis in range(len(axes)):
        offset = points[np.uint64(site), axis] - load(queries, axis)
        total = total + offset * offset
    return total


@helper
def _with_axis(totals: tuple, points: ndarray, site: int, axis: int, x: Lanes) -> tuple:
    last = len(points) - 1
    a = points[np.uint64(min(site, last)), axis] - x
    b = points[np.uint64(min(site + 1, last)), axis] - x
    c = points[np.uint64(min(site + 2, last)), axis] - x
    d = points[np.uint64(min(site + 3, last)), axis] - x
    return totals[0] + a * a, totals[1] + b * b, totals[2] + c * c, totals[3] + d * d


@helper
def squared_distances(
    axes: tuple, points: ndarray, first: int, count: int, queries: ndarray, found: ndarray
) -> None:
    """The same for a run of sites, eight at a time so that no sum waits for its last term."""
    zero = full_like(points, 0)
    for row in range(0, count, 8):
        some = others = (zero, zero, zero, zero)
        for axis in range(len(axes)):
            some = _with_axis(some, points, first + row, axis, load(queries, axis))
            others = _with_axis(others, points, first + row + 4, axis, load(queries, axis))
        for place in range(4):
            store(found, row + place, some[place])
            store(found, row + 4 + place, others[place])


@helper
def start_at(boxes: ndarray, site: int) -> tuple[int, int]:
    """Begin a walk at the leaf that holds ``site``, or at the root if it is -1."""
    leaves = len(boxes) >> 1
    return (1, 0) if site < 0 else (leaves + min(site // LEAF, leaves - 1), leaves - 1)


@helper
def descend(
    axes: tuple, boxes: ndarray, node: int, trail: int, queries: ndarray, lane: int = 0
) -> tuple[int, int]:
    """Step to the child nearer one query, so that bounds tighten early."""
    left, advantage = np.uint64(2 * node), 0.0
    right = left + np.uint64(1)
    for axis in range(len(axes)):
        x = queries[axis, lane]
        to_left = max(min(x, boxes[left, 1, axis]), boxes[left, 0, axis]) - x
        to_right = max(min(x, boxes[right, 1, axis]), boxes[right, 0, axis]) - x
        advantage += to_left * to_left - to_right * to_right
    return 2 * node + (advantage > 0), 2 * trail + 1


@helper
def advance(node: int, trail: int) -> tuple[int, int]:
    """Step to the nearest sibling still to visit, or to node 0 when there is none."""
    if trail == 0:
        return 0, 0
    done = trailing_zeros(trail)
    return (node >> done) ^ 1, (trail >> done) ^ 1
