"""Each site's reach partner: the walk of the box tree, coarser with distance."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchmanifold._kernels.launch import launch
from torchmanifold.search.cuda.tree import (
    WARP,
    advance,
    build,
    chord_to,
    cloud_range,
    descend,
    dot,
    first_site,
    load_row,
    squared_gap,
    start_at,
)
from torchmanifold.search.pairs import PairTest, query_table
from torchmanifold.search.sites import Sites

_LEAF = 16


def partners(sites: Sites, test: PairTest, asking: Tensor, openings: Tensor) -> Tensor:
    boxes, leaves = build(sites.points, sites.bounds, _LEAF)
    table, found = query_table(sites, test, asking, openings), torch.empty_like(asking)
    noise = table if test.foot_variance is None else test.foot_variance.contiguous()
    inputs = sites.points, noise, sites.bounds, boxes, table, asking, sites.ids, found
    sizes = len(sites), leaves, len(asking)
    margin = -1.0 if test.foot_variance is None else test.margin
    constants = margin, *test.frames.shape[1:], table.shape[1], _LEAF
    launch(_search, triton.cdiv(len(asking), WARP.value), *inputs, *sizes, *constants, num_warps=1)
    return found


@triton.jit
def _height(chord: tl.tuple, basis: tl.tuple, D: tl.constexpr, DIM: tl.constexpr) -> tl.tensor:
    """The distance of ``chord`` from the tangent space."""
    if DIM == D - 1:
        height = tl.abs(dot(chord, basis[0], D))
    else:
        for tangent in tl.static_range(DIM):
            along, rest = dot(chord, basis[tangent], D), ()
            for axis in tl.static_range(D):
                rest += (chord[axis] - along * basis[tangent][axis],)
            chord = rest
        height = tl.sqrt(dot(chord, chord, D))
    return height


@triton.jit
def _box_bounds(
    box: tl.tuple,
    query: tl.tuple,
    basis: tl.tuple,
    leans: tl.tuple,
    D: tl.constexpr,
    DIM: tl.constexpr,
) -> tl.tuple:
    """The most that a box rises from each tangent space, and its squared diagonal."""
    widths, chord = (), ()
    for axis in tl.static_range(D):
        widths += (-box[D + axis] - box[axis],)
        chord += (box[axis] - query[axis] + 0.5 * widths[axis],)
    diagonal = dot(widths, widths, D)
    slack = tl.minimum(dot(leans, widths, D), tl.sqrt(diagonal))
    return _height(chord, basis, D, DIM) + 0.5 * slack, diagonal


@triton.jit(do_not_specialize=["slots", "leaves", "rows"])
def _search(
    points: tl.tensor,
    noise: tl.tensor,
    bounds: tl.tensor,
    boxes: tl.tensor,
    table: tl.tensor,
    asking: tl.tensor,
    ids: tl.tensor,
    found: tl.tensor,
    slots: tl.tensor,
    leaves: tl.tensor,
    rows: tl.tensor,
    MARGIN: tl.constexpr,  # negative if there is no noise
    D: tl.constexpr,
    DIM: tl.constexpr,
    COLUMNS: tl.constexpr,
    LEAF: tl.constexpr,
) -> None:
    row = tl.minimum(tl.program_id(0) * WARP + tl.arange(0, WARP), rows - 1)
    middle = tl.minimum(tl.program_id(0) * WARP + WARP // 2, rows - 1)
    query, lead = load_row(table, row, COLUMNS, D), load_row(table, middle, COLUMNS, D)
    cut, opening, foot_variance, tilt_variance = load_row(table + D, row, COLUMNS, 4)
    first, last = cloud_range(bounds, tl.load(ids + tl.load(asking + row)))
    basis, leans = (), ()  # leans: the height of each unit axis
    for vector in tl.static_range((COLUMNS - D - 4) // D):
        basis += (load_row(table + 4 + (1 + vector) * D, row, COLUMNS, D),)
    for axis in tl.static_range(D):
        unit = ()
        for other in tl.static_range(D):
            unit += (tl.full([WARP], 1.0 * (axis == other), cut.dtype),)
        leans += (_height(unit, basis, D, DIM),)

    best, partner = tl.zeros([WARP], cut.dtype), tl.full([WARP], -1, tl.int32)  # 1 / (2 reach)
    node, trail, span = start_at(tl.load(asking + middle).to(tl.int32), leaves, LEAF)
    while node != 0:
        low = first_site(node, span, leaves, LEAF)
        gap = tl.maximum(squared_gap(boxes, node, query, D), cut)
        rise, diagonal = _box_bounds(
            load_row(boxes, node, 2 * D, 2 * D), query, basis, leans, D, DIM
        )
        may_win = (
            (best * gap < rise) & (best * gap * best < 1) & (first < low + span) & (low < last)
        )
        coarse = (opening * gap < diagonal) | (low < first) | (last < low + span)
        need = tl.max(tl.where(may_win, 1 + coarse.to(tl.int32), 0))
        if (need == 2) & (span > LEAF):
            node, trail, span = descend(boxes, node, trail, span, lead, D)
        else:
            if need > 0:
                for sample in tl.range(LEAF, loop_unroll_factor=4):
                    site = tl.minimum(low + sample * (span // LEAF), slots - 1)
                    chord = chord_to(points, site, query, D)
                    squared, height = dot(chord, chord, D), _height(chord, basis, D, DIM)
                    if MARGIN >= 0:
                        along = tl.maximum(squared - height * height, 0.0)
                        variance = foot_variance + tl.load(noise + site) + along * tilt_variance
                        unbiased = tl.maximum(height * height - (D - DIM - 1) * variance, 0.0)
                        height = tl.sqrt(unbiased) - MARGIN * tl.sqrt(variance)
                    wins = (best * squared < height) & (cut < squared)
                    wins &= (first <= site) & (site < last)
                    best = tl.where(wins, height / squared, best)
                    partner = tl.where(wins, site, partner)
            node, trail, span = advance(node, trail, span)
    tl.store(found + row, partner)
