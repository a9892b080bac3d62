"""Each site's reach partner: the walk of the box tree, coarser with distance."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from torchmanifold._kernels.lanes import (
    WIDTH,
    Lanes,
    absolute,
    any_of,
    full_like,
    load,
    sqrt,
    store,
    where,
)
from torchmanifold._kernels.threads import extent, helper, kernel, run_all, spans
from torchmanifold.search.cpu import tree
from torchmanifold.search.pairs import PairTest, query_table
from torchmanifold.search.sites import Sites


def partners(sites: Sites, test: PairTest, asking: Tensor, openings: Tensor) -> Tensor:
    points, bounds = sites.points.numpy(), sites.bounds.numpy()
    axes, tangents = extent(points.shape[1]), extent(test.frames.shape[2])
    boxes = tree.build(axes, points, int(bounds[-1]))
    table = query_table(sites, test, asking, openings).numpy()
    noise = None if test.foot_variance is None else test.foot_variance.contiguous().numpy()
    found, askers, ids = np.empty(len(asking), np.int32), asking.numpy(), sites.ids[asking].numpy()
    searched = axes, tangents, points, noise, test.margin, bounds, boxes
    run_all(
        lambda span: _search(*searched, table, askers, ids, found, *span),
        spans(len(found), 8 * WIDTH),
    )
    return torch.from_numpy(found)


@helper
def _height(axes: tuple, tangents: tuple, group: ndarray, chord: ndarray) -> Lanes:
    """The distance of ``chord`` from the tangent space. Overwrites the chord."""
    ambient, total = len(axes), full_like(group, 0)
    if len(tangents) == ambient - 1:
        for axis in range(ambient):
            total = total + load(group, 4 + ambient + axis) * load(chord, axis)
        return absolute(total)
    for tangent in range(len(tangents)):
        row, along = 4 + (1 + tangent) * ambient, full_like(group, 0)
        for axis in range(ambient):
            along = along + load(group, row + axis) * load(chord, axis)
        for axis in range(ambient):
            store(chord, axis, load(chord, axis) - along * load(group, row + axis))
    for axis in range(ambient):
        total = total + load(chord, axis) * load(chord, axis)
    return sqrt(total)


@helper
def _box_bounds(
    axes: tuple, tangents: tuple, box: ndarray, group: ndarray, leans: ndarray, chord: ndarray
) -> tuple[Lanes, float]:
    """The most that a box rises from each tangent space, and its squared diagonal."""
    slack, diagonal = full_like(group, 0), 0.0
    for axis in range(len(axes)):
        width = box[1, axis] - box[0, axis]
        store(chord, axis, box[0, axis] - load(group, axis) + full_like(group, 0.5) * width)
        slack, diagonal = slack + load(leans, axis) * width, diagonal + width * width
    return _height(axes, tangents, group, chord) + 0.5 * min(slack, np.sqrt(diagonal)), diagonal


@kernel
def _search(
    axes: tuple,
    tangents: tuple,
    points: ndarray,
    noise: ndarray | None,
    margin: float,
    bounds: ndarray,
    boxes: ndarray,
    table: ndarray,
    asking: ndarray,
    ids: ndarray,
    found: ndarray,
    start: int,
    stop: int,
) -> None:
    ambient, live = len(axes), bounds[-1]
    group, ranges = np.empty((table.shape[1], WIDTH), points.dtype), np.empty((2, WIDTH), np.int32)
    chord = np.empty((ambient, WIDTH), points.dtype)
    leans = np.empty((ambient, WIDTH), points.dtype)  # the height of each unit axis

    for base in range(start, stop, WIDTH):
        tree.fill_lanes(group, table, table.shape[1], base)
        first, last = tree.cloud_ranges(ranges, ids, bounds, base)
        cut, opening = load(group, ambient), load(group, ambient + 1)
        foot_variance, tilt_variance = load(group, ambient + 2), load(group, ambient + 3)
        for axis in range(ambient):
            for other in range(ambient):
                store(chord, other, full_like(chord, axis == other))
            store(leans, axis, _height(axes, tangents, group, chord))

        best, partner = full_like(points, 0), full_like(found, -1)  # best = 1 / (2 reach)
        node, trail = tree.start_at(boxes, asking[base])
        while node:
            low, high = tree.sites_under(boxes, node)
            gap = max(cut, tree.squared_gap(axes, boxes, node, group))
            height, diagonal = _box_bounds(axes, tangents, boxes[node], group, leans, chord)
            may_win = (best * gap < height) & (best * gap * best < 1)
            may_win = may_win & (first < high) & (low < last)
            if any_of(may_win):
                coarse = (opening * gap < diagonal) | (low < first) | (last < high)
                if high - low > tree.LEAF and any_of(may_win & coarse):
                    node, trail = tree.descend(axes, boxes, node, trail, group)
                    continue
                for site in range(low, min(high, live), (high - low) // tree.LEAF):
                    squared = tree.squared_distance(axes, points, site, group)
                    for axis in range(ambient):
                        store(chord, axis, points[np.uint64(site), axis] - load(group, axis))
                    height = _height(axes, tangents, group, chord)
                    wins = (best * squared < height) & (cut < squared)
                    wins = wins & (first <= site) & (site < last)
                    if not any_of(wins):
                        continue
                    if noise is not None:
                        along = max(squared - height * height, 0)
                        variance = foot_variance + noise[site] + along * tilt_variance
                        unbiased = height * height - (ambient - len(tangents) - 1) * variance
                        height = sqrt(max(unbiased, 0)) - margin * sqrt(variance)
                        wins = wins & (best * squared < height)
                    best, partner = where(wins, height / squared, best), where(wins, site, partner)
            node, trail = tree.advance(node, trail)

        store(ranges, 0, partner)
        for lane in range(min(WIDTH, stop - base)):
            found[base + lane] = ranges[0, lane]
