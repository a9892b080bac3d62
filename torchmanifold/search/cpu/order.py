"""Order points as the leaves of a balanced k-d tree, which no density or outlier can skew."""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import leading_zeros
from numpy import ndarray
from torch import Tensor

from torchmanifold._kernels.threads import extent, helper, kernel, run_all, spans
from torchmanifold.search.cpu.tree import LEAF
from torchmanifold.search.sites import Layout

_ROW = 2**32 - 1  # a key is a coordinate in its high half and a row in its low half
_SAMPLES = 32  # points that decide which axis of a node is widest
_GRAIN = 2048


def arrange(points: Tensor, ids: Tensor, count: int, merge: bool) -> Layout:
    table, clouds, axes = points.numpy(), ids.contiguous().numpy(), extent(points.shape[1])
    rows = len(table)
    # NumPy asks for huge pages and Numba does not, which shows in random access to large arrays.
    keys, original = np.zeros(rows, np.int64), np.empty(rows, np.int32)
    seen = np.zeros(2 << rows.bit_length() if merge else 0, np.int32)
    bounds = _group(axes, table, clouds, count, seen, original, keys)

    # Split the largest ranges level by level until every thread has work, then finish each.
    ranges = np.stack([bounds[:count], bounds[1 : count + 1]], 1)
    share = max(_GRAIN, rows // (2 * torch.get_num_threads()))
    while (large := ranges[:, 1] - ranges[:, 0] > share).any():
        run_all(lambda pair: _split(axes, table, keys, pair[None], False), ranges[large])
        halves = [_halves(*pair) for pair in ranges[large].tolist()]
        ranges = np.concatenate([ranges[~large], *halves])
    pieces = spans(len(ranges), 1 + len(ranges) * _GRAIN // (rows + _GRAIN))
    run_all(lambda span: _split(axes, table, keys, ranges[slice(*span)], True), pieces)

    ordered, site_ids, of_row = np.zeros_like(table), np.full(rows, count), np.empty_like(keys)
    outputs = ordered, site_ids, of_row
    run_all(
        lambda span: _gather(axes, table, bounds, keys, *outputs, *span),
        spans(int(bounds[-1]), 8 * _GRAIN),
    )
    _place_others(original, of_row)
    return Layout(*map(torch.from_numpy, (ordered, site_ids, bounds, keys, of_row)))


def _halves(start: int, stop: int) -> list[tuple[int, int]]:
    middle = _middle(start, stop)
    return [(start, middle), (middle, stop)]


@kernel
def _middle(start: int, stop: int) -> int:
    """Where the implicit tree splits this range: at the roundest slot inside it."""
    bit = 63 - leading_zeros(start ^ (stop - 1))
    return (stop - 1) >> bit << bit


@helper
def _hash(axes: tuple, points: ndarray, row: int, cloud: int) -> np.uint64:
    mixed = np.uint64(cloud)
    for axis in range(len(axes)):
        mixed ^= np.float64(points[row, axis] + 0.0).view(np.uint64)  # + 0 turns -0 into 0
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return mixed


@kernel
def _group(
    axes: tuple,
    points: ndarray,
    ids: ndarray,
    count: int,
    seen: ndarray,
    original: ndarray,
    keys: ndarray,
) -> ndarray:
    """Note each row's first copy (-1 if dead), list the live rows by cloud, and return the bounds.

    ``seen`` is an open hash table of row + 1, or empty to keep copies apart.
    """
    rows, bits, merge = len(points), 63 - leading_zeros(len(seen) | 1), len(seen) > 0
    bounds = np.zeros(count + 2, np.int64)
    for row in range(rows):
        live = ids[row] < count
        for axis in range(len(axes)):
            live &= np.isfinite(points[row, axis])
        original[row] = row if live else -1
        if live and merge:
            slot = np.int64(_hash(axes, points, row, ids[row]) >> np.uint64(64 - bits))
            while seen[slot]:
                other = seen[slot] - 1
                same = ids[other] == ids[row]
                for axis in range(len(axes)):
                    same &= points[other, axis] == points[row, axis]
                if same:
                    original[row] = other
                    break
                slot = (slot + 1) & (len(seen) - 1)
            seen[slot] = original[row] + 1
        if original[row] == row:
            bounds[ids[row] + 1] += 1
    for cloud in range(count + 1):
        bounds[cloud + 1] += bounds[cloud]
    filled = bounds.copy()
    for row in range(rows):
        if original[row] == row:
            keys[filled[ids[row]]] = row
            filled[ids[row]] += 1
    return bounds


@helper
def _widest_axis(axes: tuple, points: ndarray, keys: ndarray, start: int, stop: int) -> int:
    step, widest, widest_spread = 1 + (stop - start) // _SAMPLES | 1, 0, -1.0
    origin = keys[(start + stop) // 2] & _ROW
    for axis in range(len(axes)):
        total = squares = samples = 0.0
        for slot in range(start, stop, step):
            offset = np.float64(points[np.uint64(keys[np.uint64(slot)] & _ROW), axis])
            offset -= points[origin, axis]
            total, squares, samples = total + offset, squares + offset * offset, samples + 1
        spread = squares * samples - total * total
        if spread > widest_spread:
            widest, widest_spread = axis, spread
    return widest


@helper
def _select(keys: ndarray, start: int, stop: int, middle: int) -> None:
    """Move the smallest keys before ``middle``. Keys are distinct, and swaps are branch-free."""
    state = np.uint64(start)
    while start < middle < stop:
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        size = np.uint64(stop - start)
        a = keys[start + np.int64((state >> np.uint64(32)) * size >> np.uint64(32))]
        b, c = keys[middle], keys[start]
        pivot = max(min(a, b), min(max(a, b), c))
        pivot += pivot == min(b, c)  # so that both sides get a key
        boundary = np.uint64(start)
        for slot in range(np.uint64(start), np.uint64(stop)):
            key = keys[slot]
            keys[slot], keys[boundary] = keys[boundary], key
            boundary += np.uint64(key < pivot)
        if boundary > middle:
            stop = int(np.int64(boundary))
        else:
            start = int(np.int64(boundary))


@kernel
def _split(axes: tuple, points: ndarray, keys: ndarray, ranges: ndarray, to_leaves: bool) -> None:
    """Halve each range along its widest axis: once, or down to the leaves."""
    stack = np.empty(64, np.int64)
    for piece in range(len(ranges)):
        start, stack[0], depth = ranges[piece, 0], ranges[piece, 1], 1
        while depth:
            stop = stack[depth - 1]
            if start // LEAF >= (stop - 1) // LEAF:
                start, depth = stop, depth - 1
                continue
            axis = _widest_axis(axes, points, keys, start, stop)
            # Half a key holds 20 significant bits, so measure from the median of three points.
            middle = _middle(start, stop)
            a, b = points[keys[start] & _ROW, axis], points[keys[stop - 1] & _ROW, axis]
            origin = max(min(a, b), min(max(a, b), points[keys[(start + stop) // 2] & _ROW, axis]))
            for slot in range(np.uint64(start), np.uint64(stop)):
                row = keys[slot] & _ROW
                bits = np.float64(points[np.uint64(row), axis] - origin).view(np.int64)
                keys[slot] = (bits ^ (bits >> 63 & 2**63 - 1)) & ~_ROW | row
            _select(keys, start, stop, middle)
            if not to_leaves:
                break
            stack[depth], depth = middle, depth + 1


@kernel
def _gather(
    axes: tuple,
    points: ndarray,
    bounds: ndarray,
    keys: ndarray,
    ordered: ndarray,
    ids: ndarray,
    of_row: ndarray,
    start: int,
    stop: int,
) -> None:
    """Fill in some sites, and turn their keys into rows."""
    cloud = 0
    for site in range(start, stop):
        while bounds[cloud + 1] <= site:
            cloud += 1
        row = keys[site] & _ROW
        keys[site], ids[site], of_row[row] = row, cloud, site
        for axis in range(len(axes)):
            ordered[site, axis] = points[row, axis]


@kernel
def _place_others(original: ndarray, of_row: ndarray) -> None:
    """Send copies to their original's site, and dead rows to the last slot."""
    for row in range(len(original)):
        if original[row] != row:
            of_row[row] = of_row[original[row]] if original[row] >= 0 else len(original) - 1
