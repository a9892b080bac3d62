"""An implicit binary tree of boxes over ordered sites, and the walk through it.

Node 1 is the root and node i has the children 2i and 2i + 1. A box is stored as (low, -high), so
merging two is one minimum. A walk needs no stack: the bits of its ``trail`` say which ancestors
still have a sibling to visit. ``span`` is the number of slots under the node.
"""

import triton
import triton.language as tl
from torch import Tensor

from torchmanifold._kernels.launch import launch

WARP = tl.constexpr(32)
_LEVELS = 10  # built by one launch


def build(points: Tensor, bounds: Tensor, leaf: int) -> tuple[Tensor, int]:
    """The boxes around the live sites, less NaN, and the number of leaves."""
    rows, ambient = points.shape
    leaves = triton.next_power_of_2(triton.cdiv(rows, leaf))
    boxes = points.new_empty(2 * leaves, 2 * ambient)
    width = leaves * leaf  # the sites count as the lowest level of nodes
    while width > 1:
        programs, lowest = triton.cdiv(width, 2**_LEVELS) * 2 * ambient, width == leaves * leaf
        launch(
            _merge, programs, points, bounds[-1:], boxes, width, leaves, lowest, ambient, _LEVELS
        )
        width >>= _LEVELS
    return boxes, leaves


@triton.jit(do_not_specialize=["live", "width", "leaves"])
def _merge(
    points: tl.tensor,
    live: tl.tensor,
    boxes: tl.tensor,
    width: tl.tensor,
    leaves: tl.tensor,
    FROM_POINTS: tl.constexpr,
    D: tl.constexpr,
    LEVELS: tl.constexpr,
) -> None:
    """Reduce one column of a block of ``width`` nodes into the levels above them."""
    block, column = tl.program_id(0) // (2 * D), tl.program_id(0) % (2 * D)
    slot = (block.to(tl.int64) << LEVELS) + tl.arange(0, 1 << LEVELS)
    if FROM_POINTS:
        x = tl.load(points + slot * D + column % D, slot < tl.load(live), other=float("nan"))
        x = tl.where(x == x, tl.where(column < D, x, -x), float("inf"))
    else:
        x = tl.load(boxes + (width + slot) * 2 * D + column, slot < width, other=float("inf"))
    for level in tl.static_range(1, LEVELS + 1):
        merged = tl.min(tl.reshape(x, [1 << (LEVELS - level), 1 << level]), 1)
        place = (block.to(tl.int64) << (LEVELS - level)) + tl.arange(0, 1 << (LEVELS - level))
        exists = place < tl.where((width >> level) <= leaves, width >> level, 0)
        tl.store(boxes + ((width >> level) + place) * 2 * D + column, merged, exists)


@triton.jit
def any_of(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0


@triton.jit
def load_row(
    rows: tl.tensor, row: tl.tensor, STRIDE: tl.constexpr, COUNT: tl.constexpr
) -> tl.tuple:
    values = ()
    for column in tl.static_range(COUNT):
        values += (tl.load(rows + row.to(tl.int64) * STRIDE + column),)
    return values


@triton.jit
def cloud_range(bounds: tl.tensor, cloud: tl.tensor) -> tl.tuple:
    return tl.load(bounds + cloud).to(tl.int32), tl.load(bounds + cloud + 1).to(tl.int32)


@triton.jit
def dot(a: tl.tuple, b: tl.tuple, D: tl.constexpr) -> tl.tensor:
    total = a[0] * b[0]
    for axis in tl.static_range(1, D):
        total += a[axis] * b[axis]
    return total


@triton.jit
def chord_to(points: tl.tensor, site: tl.tensor, query: tl.tuple, D: tl.constexpr) -> tl.tuple:
    point, chord = load_row(points, site, D, D), ()
    for axis in tl.static_range(D):
        chord += (point[axis] - query[axis],)
    return chord


@triton.jit
def squared_gap(boxes: tl.tensor, node: tl.tensor, query: tl.tuple, D: tl.constexpr) -> tl.tensor:
    box, gaps = load_row(boxes, node, 2 * D, 2 * D), ()
    for axis in tl.static_range(D):
        gaps += (tl.maximum(tl.maximum(box[axis] - query[axis], query[axis] + box[D + axis]), 0.0),)
    return dot(gaps, gaps, D)


@triton.jit
def first_site(
    node: tl.tensor, span: tl.tensor, leaves: tl.tensor, LEAF: tl.constexpr
) -> tl.tensor:
    return node * span - leaves * LEAF


@triton.jit
def start_at(site: tl.tensor, leaves: tl.tensor, LEAF: tl.constexpr) -> tl.tuple:
    """Begin a walk at the leaf that holds ``site``, or at the root if it is -1."""
    home = site >= 0
    node = tl.where(home, leaves + site // LEAF, 1)
    return node, tl.where(home, leaves - 1, 0), tl.where(home, LEAF, leaves * LEAF)


@triton.jit
def descend(
    boxes: tl.tensor,
    node: tl.tensor,
    trail: tl.tensor,
    span: tl.tensor,
    lead: tl.tuple,
    D: tl.constexpr,
) -> tl.tuple:
    """Step to the child nearer the warp's ``lead`` query, so that bounds tighten early."""
    right = squared_gap(boxes, 2 * node + 1, lead, D) < squared_gap(boxes, 2 * node, lead, D)
    return 2 * node + right.to(tl.int32), 2 * trail + 1, span >> 1


@triton.jit
def advance(node: tl.tensor, trail: tl.tensor, span: tl.tensor) -> tl.tuple:
    """Step to the nearest sibling still to visit, or to node 0 when there is none."""
    while (trail != 0) & ((trail & 1) == 0):
        node, trail, span = node >> 1, trail >> 1, span << 1
    return tl.where(trail == 0, 0, node ^ 1), trail ^ 1, span
