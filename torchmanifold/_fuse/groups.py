"""Move groups of points and their neighbours into SIMD lanes, and their results back out."""

from collections.abc import Callable

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from torchmanifold._kernels.lanes import WIDTH
from torchmanifold._kernels.threads import helper, run_all, spans

_MOST_PUSHERS = 8  # each needs its own copy of the table


def run_groups(
    launch: Callable[..., None],
    results: int,
    pushes: int,
    own: Tensor,
    extra: Tensor,
    table: Tensor,
    index: Tensor,
    pieces: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Share the rows among threads that call ``launch``."""
    arrays = [part.contiguous().numpy() for part in (own, extra, table, index)]
    found = np.empty((results, len(own)), arrays[0].dtype)
    grain = WIDTH * max(1, 2304 // (index.shape[1] * own.shape[1]))
    if not pushes:
        run_all(lambda span: launch(*arrays, found, found, *span), spans(len(own), grain, pieces))
        return torch.from_numpy(found), None
    # A fixed share of the rows for each copy keeps the order of the sums, and so their bits.
    shares = spans(len(own), grain, min(torch.get_num_threads(), _MOST_PUSHERS))
    pushed = np.zeros((len(shares), *table.shape), found.dtype)
    run_all(lambda i: launch(*arrays, found, pushed[i], *shares[i]), range(len(shares)))
    return torch.from_numpy(found), torch.from_numpy(pushed.sum(0))


@helper
def gather(
    own: ndarray,
    extra: ndarray,
    table: ndarray,
    index: ndarray,
    base: int,
    stop: int,
    inputs: ndarray,
    near: ndarray,
    own_width: int,
    near_width: int,
) -> None:
    """Lanes past ``stop`` repeat the last row. A neighbour's first column says if it is present."""
    for lane in range(WIDTH):
        row = np.uint64(min(base + lane, stop - 1))
        for column in range(own_width):
            inputs[column, lane] = own[row, column]
    for column in range(len(extra)):
        for lane in range(WIDTH):
            inputs[own_width + column, lane] = extra[column, np.uint64(min(base + lane, stop - 1))]
    for slot in range(index.shape[1]):
        for lane in range(WIDTH):
            row = np.uint64(min(base + lane, stop - 1))
            near[slot, 0, lane], source = index[row, slot] >= 0, _source(index, row, slot)
            for column in range(near_width):
                near[slot, 1 + column, lane] = table[source, column]


@helper
def scatter(
    index: ndarray,
    base: int,
    stop: int,
    outputs: ndarray,
    pushing: ndarray,
    results: ndarray,
    pushed: ndarray,
    pushes: int,
) -> None:
    first, filled = np.uint64(base), np.uint64(min(WIDTH, stop - base))
    for column in range(len(results)):
        for lane in range(filled):
            results[column, first + lane] = outputs[column, lane]
    for slot in range(index.shape[1] if pushes else 0):
        for lane in range(filled):
            target = _source(index, first + lane, slot)
            for column in range(pushes):
                pushed[target, column] += pushing[slot, column, lane]


@helper
def _source(index: ndarray, row: int, slot: int) -> np.uint64:
    return np.uint64(index[row, slot] if index[row, slot] >= 0 else max(index[row, 0], 0))
