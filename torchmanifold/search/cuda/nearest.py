"""Exact nearest neighbours, by insertion into sorted lists that live in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchmanifold._kernels.launch import launch
from torchmanifold.search.cuda.tree import (
    WARP,
    advance,
    any_of,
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
from torchmanifold.search.sites import Sites

_LEAF = 8
_LONGEST_LIST = 64  # a larger k takes several walks, each resuming where the last one stopped


def nearest(sites: Sites, queries: Sites, k: int) -> Tensor:
    points, asked = sites.points.detach().contiguous(), queries.points.detach().contiguous()
    boxes, leaves = build(points, sites.bounds, _LEAF)
    rows, length = len(asked), min(_LONGEST_LIST, 8 * triton.cdiv(k, 8))
    found, reached = asked.new_empty((k, rows), dtype=torch.int32), asked.new_empty(rows)
    inputs = points, sites.bounds, boxes, asked, queries.ids, found, reached
    for done in range(0, k, length):
        sizes = len(points), leaves, rows, k, done, 0 if queries is sites else -1
        constants = length, k > length, points.shape[1], _LEAF
        launch(_search, triton.cdiv(rows, WARP.value), *inputs, *sizes, *constants, num_warps=1)
    return found.T


@triton.jit
def _before(
    distance: tl.tensor,
    site: tl.tensor,
    other: tl.tensor,
    other_site: tl.tensor,
    TIES: tl.constexpr,
) -> tl.tensor:
    """Walks that resume need a strict order, so there ties go to the lower site."""
    nearer = distance < other
    if TIES:
        nearer |= (distance == other) & (site < other_site)
    return nearer


@triton.jit
def _insert(
    best: tl.tuple,
    index: tl.tuple,
    distance: tl.tensor,
    site: tl.tensor,
    K: tl.constexpr,
    TIES: tl.constexpr,
) -> tl.tuple:
    earlier = _before(distance, site, best[0], index[0], TIES)
    new_best, new_index = (tl.minimum(distance, best[0]),), (tl.where(earlier, site, index[0]),)
    for j in tl.static_range(1, K):
        here = _before(distance, site, best[j], index[j], TIES)
        new_index += (tl.where(earlier, index[j - 1], tl.where(here, site, index[j])),)
        new_best += (tl.minimum(tl.maximum(distance, best[j - 1]), best[j]),)
        earlier = here
    return new_best, new_index


@triton.jit(do_not_specialize=["slots", "leaves", "rows", "k", "done", "away"])
def _search(
    points: tl.tensor,
    bounds: tl.tensor,
    boxes: tl.tensor,
    queries: tl.tensor,
    ids: tl.tensor,
    found: tl.tensor,
    reached: tl.tensor,
    slots: tl.tensor,
    leaves: tl.tensor,
    rows: tl.tensor,
    k: tl.tensor,
    done: tl.tensor,
    away: tl.tensor,
    K: tl.constexpr,
    RESUMES: tl.constexpr,
    D: tl.constexpr,
    LEAF: tl.constexpr,
) -> None:
    lane = tl.program_id(0) * WARP + tl.arange(0, WARP)
    row, middle = (
        tl.minimum(lane, rows - 1),
        tl.minimum(tl.program_id(0) * WARP + WARP // 2, rows - 1),
    )
    query, lead = load_row(queries, row, D, D), load_row(queries, middle, D, D)
    first, last = cloud_range(bounds, tl.load(ids + row))
    column, stride = found + row, rows.to(tl.int64)
    resuming = lane < tl.where(done > 0, rows, 0)
    floor = tl.load(reached + row, resuming, other=-1.0)
    floor_site = tl.load(column + (done - 1) * stride, resuming, other=-1)
    best, index = (), ()
    for _ in tl.static_range(K):
        best += (tl.full([WARP], float("inf"), points.dtype.element_ty),)
        index += (tl.full([WARP], -1, tl.int32),)

    node, trail, span = start_at(middle | away, leaves, LEAF)
    while node != 0:
        low = first_site(node, span, leaves, LEAF)
        near = _before(squared_gap(boxes, node, query, D), low, best[K - 1], index[K - 1], RESUMES)
        hit = any_of(near & (first < low + span) & (low < last))
        if hit & (span > LEAF):
            node, trail, span = descend(boxes, node, trail, span, lead, D)
        else:
            if hit:
                for offset in range(LEAF):
                    site = low + offset
                    chord = chord_to(points, tl.minimum(site, slots - 1), query, D)
                    distance, allowed = dot(chord, chord, D), (first <= site) & (site < last)
                    if RESUMES:
                        allowed &= _before(floor, floor_site, distance, site, True)
                    distance = tl.where(allowed, distance, float("inf"))
                    if any_of(_before(distance, site, best[K - 1], index[K - 1], RESUMES)):
                        best, index = _insert(best, index, distance, site, K, RESUMES)
            node, trail, span = advance(node, trail, span)

    for j in tl.static_range(K):
        tl.store(column + (done + j) * stride, index[j], lane < tl.where(done + j < k, rows, 0))
    if RESUMES:
        tl.store(reached + row, best[K - 1], lane < rows)
