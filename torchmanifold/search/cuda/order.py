"""Order points along a Hilbert curve, refined inside each cell where the grid was too coarse.

One grid over the bounding box fails when a far outlier puts every other point in one cell. So each
further round lays a new grid over the points that share a cell.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchmanifold._kernels.launch import launch
from torchmanifold.search.sites import Layout, compact

_BLOCK = 256
_MOST_BITS = 20  # for each axis: float32 resolves no more
_HASH_BITS = 14  # in the last round, to put copies of a point side by side
_SMALL = 2**17  # even all pairs of so few points take only milliseconds, so two rounds do


def arrange(points: Tensor, ids: Tensor, count: int, merge: bool) -> Layout:
    rows, ambient = points.shape
    cells = ids = torch.where(points.isfinite().all(1), ids, count)
    order, programs = torch.arange(rows, device=ids.device), triton.cdiv(rows, _BLOCK)
    rounds, cell_count = 2 if rows <= _SMALL else 3, count + 1
    for remaining in reversed(range(rounds)):
        boxes = points.new_full((cell_count, 2 * ambient), torch.inf)
        launch(_bound_cells, programs, points, order, cells, boxes, rows, ambient, _BLOCK)
        hash_bits = 0 if remaining else _HASH_BITS
        bits = min(_MOST_BITS, (63 - cell_count.bit_length() - hash_bits) // ambient)
        keys, sizes = torch.empty_like(order), (rows, bits, hash_bits, ambient, _BLOCK)
        launch(_hilbert_keys, programs, points, order, cells, boxes, keys, *sizes)
        keys, ranks = keys.sort(stable=True)
        order = order[ranks]
        if remaining:
            cells, cell_count = torch.searchsorted(keys, keys), rows
    return compact(points, ids, count, order, merge)


@triton.jit
def _halved(points: tl.tensor, row: tl.tensor, axis: tl.constexpr, D: tl.constexpr) -> tl.tensor:
    """Half a coordinate, so that extents cannot overflow. What is not finite counts as 0."""
    x = tl.load(points + row * D + axis)
    return tl.where((tl.abs(x) < float("inf")) & (x != 0), x * 0.5, 0.0)


@triton.jit(do_not_specialize=["rows"])
def _bound_cells(
    points: tl.tensor,
    order: tl.tensor,
    cells: tl.tensor,
    boxes: tl.tensor,
    rows: tl.tensor,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    slot = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), rows - 1)
    row, cell = tl.load(order + slot), tl.load(cells + slot)
    lowest = tl.min(cell)
    shared = lowest == tl.max(cell)
    for axis in tl.static_range(D):
        x = _halved(points, row, axis, D)
        if shared:  # one atomic for the block: a large cell's would all queue for one address
            tl.atomic_min(boxes + lowest * 2 * D + axis, tl.min(x), sem="relaxed")
            tl.atomic_min(boxes + lowest * 2 * D + D + axis, tl.min(-x), sem="relaxed")
        else:
            tl.atomic_min(boxes + cell * 2 * D + axis, x, sem="relaxed")
            tl.atomic_min(boxes + cell * 2 * D + D + axis, -x, sem="relaxed")


@triton.jit(do_not_specialize=["rows", "bits", "hash_bits"])
def _hilbert_keys(
    points: tl.tensor,
    order: tl.tensor,
    cells: tl.tensor,
    boxes: tl.tensor,
    keys: tl.tensor,
    rows: tl.tensor,
    bits: tl.tensor,
    hash_bits: tl.tensor,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    slot = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), rows - 1)
    row, key = tl.load(order + slot), tl.load(cells + slot)
    box = boxes + key * 2 * D
    extent = tl.zeros([BLOCK], points.dtype.element_ty)
    for axis in tl.static_range(D):
        extent = tl.maximum(extent, -tl.load(box + D + axis) - tl.load(box + axis))
    extent = tl.where(extent > 0, extent, 1.0)

    grid = ()
    mixed = tl.zeros([BLOCK], tl.int64)
    for axis in tl.static_range(D):
        x = _halved(points, row, axis, D)
        cell = ((x - tl.load(box + axis)) / extent * (1 << bits)).to(tl.int32)
        grid += (tl.minimum(tl.maximum(cell, 0), (1 << bits) - 1),)
        mixed = mixed ^ x.to(tl.float64).to(tl.int64, bitcast=True)
        mixed = (mixed ^ (mixed >> 32)) * 0x2545F4914F6CDD1D

    gray = tl.zeros([BLOCK], tl.int32)
    for step in range(bits):  # Skilling's transform, which settles one bit of each axis a step
        bit = 1 << (bits - 1 - step)
        lead = tl.where((grid[0] & bit) != 0, grid[0] ^ (bit - 1), grid[0])
        others = ()
        for axis in tl.static_range(1, D):
            swap = tl.where((grid[axis] & bit) != 0, 0, (lead ^ grid[axis]) & (bit - 1))
            lead ^= tl.where((grid[axis] & bit) != 0, bit - 1, swap)
            others += (grid[axis] ^ swap,)
        grid = (lead,) + others
        for axis in tl.static_range(D):
            gray ^= ((grid[axis] & bit) != 0).to(tl.int32)
            key = (key << 1) | gray.to(tl.int64)
    tl.store(keys + slot, (key << hash_bits) | ((mixed >> 40) & ((1 << hash_bits) - 1)))
