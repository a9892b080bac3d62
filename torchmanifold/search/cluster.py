"""Neighbours, radius search and farthest points through the torch-cluster package."""

import itertools
from collections.abc import Callable

import torch
import torch_cluster
from torch import Tensor

from torchmanifold._math import chunks
from torchmanifold.search.sites import Sites

MAX_CUDA_K = 100


def nearest(sites: Sites, queries: Sites, k: int) -> Tensor:
    return _table(lambda x, y, *ids: torch_cluster.knn(x, y, k, *ids), sites, queries, k)


def within(sites: Sites, queries: Sites, radius: float, k: int) -> Tensor:
    def search(x: Tensor, y: Tensor, *ids: Tensor) -> Tensor:
        return torch_cluster.radius(x, y, radius, *ids, max_num_neighbors=k)

    return _table(search, sites, queries, k)


def farthest(sites: Sites, starts: Tensor, count: int, spacing: float) -> Tensor:
    turns = torch.full_like(sites.ids, -1)
    for cloud, (first, last) in enumerate(itertools.pairwise(sites.bounds[:-1].tolist())):
        if wanted := min(count, last - first):
            order = torch.arange(first, last, device=turns.device).roll(first - int(starts[cloud]))
            chosen = order[_sample(sites.points[order], wanted, spacing)]
            turns[chosen] = torch.arange(len(chosen), device=turns.device)
    return turns


def _table(search: Callable[..., Tensor], sites: Sites, queries: Sites, k: int) -> Tensor:
    """From the package's list of edges, which is grouped by query."""
    found = queries.ids.new_full((len(queries), k), -1, dtype=torch.int32)
    sites, queries = (part.subset(part.ids < sites.count) for part in (sites, queries))
    if len(sites) and len(queries):
        own, near = search(sites.points.detach(), queries.points.detach(), sites.ids, queries.ids)
        own, order = own.sort(stable=True)
        place = torch.arange(len(own), device=own.device) - torch.searchsorted(own, own)
        found[own, place] = near[order].int()
    return found


def _sample(points: Tensor, count: int, spacing: float) -> Tensor:
    """The package takes a ratio and knows no spacing, so ask for more until it is reached."""
    size = min(count, 256) if spacing else count
    while True:
        ratio = points.new_tensor(min(1, (size + 1) / len(points)))
        chosen = torch_cluster.fps(points, ratio=ratio, random_start=False)[:size]
        if not spacing:  # once only copies are left, it repeats a point
            turns = torch.arange(size, device=points.device)
            first = turns.new_full((len(points),), size).scatter_reduce_(0, chosen, turns, "amin")
            return first.argsort(stable=True)[:size]
        apart = _gaps(points[chosen]) >= spacing
        if size == count or not apart.all():
            return chosen[apart]
        size = min(count, 4 * size)


def _gaps(chosen: Tensor) -> Tensor:
    """From each point to the nearest before it."""
    turns, gaps = torch.arange(len(chosen), device=chosen.device), []
    for rows in chunks(chosen, len(chosen)):
        distances = torch.cdist(chosen[rows], chosen, compute_mode="donot_use_mm_for_euclid_dist")
        gaps.append(distances.masked_fill_(turns >= turns[rows, None], torch.inf).amin(1))
    return torch.cat(gaps)
