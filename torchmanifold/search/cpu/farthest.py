"""Exact farthest-point sampling. Each choice visits only the boxes that it can bring nearer."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from torchmanifold._kernels.lanes import WIDTH, full_like, load, store
from torchmanifold._kernels.threads import extent, helper, kernel, run_all
from torchmanifold.search.cpu import tree
from torchmanifold.search.sites import Sites

assert tree.LEAF == WIDTH  # a leaf is one vector


def farthest(sites: Sites, starts: Tensor, count: int, spacing: float) -> Tensor:
    points, bounds = sites.points.detach().cpu().numpy(), sites.bounds.tolist()
    axes, turns, firsts = extent(points.shape[1]), np.full(len(points), -1), starts.tolist()

    def sample(cloud: int) -> None:
        own = slice(bounds[cloud], bounds[cloud + 1])
        if own.start < own.stop:
            boxes = tree.build(axes, points[own], own.stop - own.start)
            start = firsts[cloud] - own.start
            _sample(axes, points[own], boxes, start, count, float(spacing) ** 2, turns[own])

    run_all(sample, range(sites.count))
    return torch.from_numpy(turns).to(sites.ids.device)


@helper
def _squared_gap(axes: tuple, boxes: ndarray, node: int, point: ndarray) -> float:
    total = boxes.dtype.type(0)
    for axis in range(len(axes)):
        x = point[axis]
        gap = max(min(x, boxes[np.uint64(node), 1, axis]), boxes[np.uint64(node), 0, axis]) - x
        total += gap * gap
    return total


@helper
def _bring_nearer(axes: tuple, lanes: ndarray, gaps: ndarray, leaf: int, point: ndarray) -> float:
    """Update one leaf, and return its widest gap."""
    squared = full_like(gaps, 0)
    for axis in range(len(axes)):
        offset = load(lanes, leaf * len(axes) + axis) - point[axis]
        squared = squared + offset * offset
    store(gaps, leaf, min(squared, load(gaps, leaf)))
    widest = gaps[np.uint64(leaf), 0]
    for lane in range(1, WIDTH):
        widest = max(widest, gaps[np.uint64(leaf), lane])
    return widest


@kernel
def _sample(
    axes: tuple,
    points: ndarray,
    boxes: ndarray,
    site: int,
    count: int,
    spacing2: float,
    turns: ndarray,
) -> None:
    """``gaps`` are squared distances to the chosen sites, and ``widest`` their maxima by node."""
    leaves, ambient = len(boxes) >> 1, len(axes)
    used = -(-len(points) // WIDTH)
    lanes = np.empty((used * ambient, WIDTH), points.dtype)
    gaps, widest = np.full((used, WIDTH), -1, points.dtype), np.full(2 * leaves, -1, points.dtype)
    gaps.ravel()[: len(points)] = widest[leaves : leaves + used] = np.inf
    for leaf in range(used):
        tree.fill_lanes(lanes[leaf * ambient :], points, ambient, leaf * WIDTH)
    for node in range(leaves - 1, 0, -1):
        widest[node] = max(widest[2 * node], widest[2 * node + 1])

    point = np.empty(ambient, points.dtype)
    for turn in range(min(count, len(points))):
        turns[site], gaps[site // WIDTH, site % WIDTH] = turn, -1
        for axis in range(ambient):
            point[axis] = points[site, axis]
        node, trail = tree.start_at(boxes, site)
        while node:
            if _squared_gap(axes, boxes, node, point) <= widest[np.uint64(node)]:
                if node < leaves:
                    node, trail = 2 * node, 2 * trail + 1
                    continue
                above, gap = node, _bring_nearer(axes, lanes, gaps, node - leaves, point)
                while above and gap != widest[np.uint64(above)]:
                    widest[np.uint64(above)] = gap
                    above, gap = above >> 1, max(gap, widest[np.uint64(above ^ 1)])
            node, trail = tree.advance(node, trail)

        if widest[1] < spacing2:
            return
        node = 1
        while node < leaves:
            node = 2 * node + (widest[np.uint64(2 * node)] != widest[1])
        for lane in range(WIDTH):
            if gaps[node - leaves, lane] == widest[1]:
                site = (node - leaves) * WIDTH + lane
                break
