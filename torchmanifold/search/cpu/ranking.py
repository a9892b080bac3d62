"""Sort each query's neighbours by distance, a query to a SIMD lane."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from torchmanifold._kernels.lanes import WIDTH, Lanes, load, sqrt, store, where
from torchmanifold._kernels.threads import extent, helper, kernel, run_all, spans
from torchmanifold.search.sites import Arranged


def ranked(searched: Arranged, asking: Arranged, index: Tensor) -> tuple[Tensor, Tensor]:
    points, queries = (part.sites.points.detach().numpy() for part in (searched, asking))
    distances, rows = np.empty(index.shape, points.dtype), np.empty(index.shape, np.int64)
    given = extent(points.shape[1]), points, queries, index.numpy()
    labels, live = (searched.rows.numpy(), asking.rows.numpy()), int(asking.sites.bounds[-1])
    grain = WIDTH * max(1, 8192 // index.shape[1] // points.shape[1])
    run_all(lambda span: _rank(*given, *labels, distances, rows, *span), spans(live, grain))
    if live < len(index):
        dead = asking.of_row.numpy() >= live
        distances[dead], rows[dead] = np.inf, -1
    return torch.from_numpy(distances), torch.from_numpy(rows)


@helper
def _sort(keys: ndarray, sites: ndarray) -> None:
    """Batcher's merge exchange, whose comparisons do not depend on the data."""
    count, top = len(keys), 1
    while 2 * top < count:
        top *= 2
    bit = top
    while bit:
        limit, wanted, gap = top, 0, bit
        while gap > 0:
            for i in range(count - gap):
                if i & bit == wanted:
                    swap = load(keys, i + gap) < load(keys, i)
                    _exchange(keys, i, i + gap, swap)
                    _exchange(sites, i, i + gap, swap)
            limit, wanted, gap = limit // 2, bit, limit - bit
        bit //= 2


@helper
def _exchange(rows: ndarray, i: int, j: int, swap: Lanes) -> None:
    a, b = load(rows, i), load(rows, j)
    store(rows, i, where(swap, b, a))
    store(rows, j, where(swap, a, b))


@kernel
def _rank(
    axes: tuple,
    points: ndarray,
    queries: ndarray,
    index: ndarray,
    labels: ndarray,
    targets: ndarray,
    distances: ndarray,
    rows: ndarray,
    start: int,
    stop: int,
) -> None:
    k = index.shape[1]
    keys, sites = np.zeros((k, WIDTH), points.dtype), np.zeros((k, WIDTH), np.int32)
    for base in range(start, stop, WIDTH):
        filled = min(WIDTH, stop - base)
        for lane in range(filled):
            query = np.uint64(base + lane)
            for slot in range(k):
                site, total = index[query, slot], 0.0
                for axis in range(len(axes)):
                    total += (points[np.uint64(max(site, 0)), axis] - queries[query, axis]) ** 2
                keys[slot, lane], sites[slot, lane] = total if site >= 0 else np.inf, site
        _sort(keys, sites)
        for slot in range(k):
            store(keys, slot, sqrt(load(keys, slot)))
        for lane in range(filled):
            row = np.uint64(targets[base + lane])
            for slot in range(k):
                site = sites[slot, lane]
                distances[row, slot] = keys[slot, lane]
                rows[row, slot] = labels[np.uint64(site)] if site >= 0 else -1
