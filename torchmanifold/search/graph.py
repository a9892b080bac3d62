"""Ragged neighbourhoods: from a graph that the caller already has, or from a radius."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchmanifold._cloud import Array, as_tensor, is_free_to_read
from torchmanifold._math import squared_norms
from torchmanifold.search.dispatch import within
from torchmanifold.search.neighbours import MAX_K
from torchmanifold.search.sites import Arranged, Sites

# Every query once: its position, and its row of neighbours among others of a similar size.
Groups = Iterator[tuple[Tensor, Tensor]]

_NARROWEST = 32
_MOST_INDICES = 2**24


def check_edges(edge_index: Array, sources: Tensor, targets: Tensor) -> Tensor:
    """``(2, E)`` rows of two tables of points, as in PyG: a neighbour, then its centre."""
    edges = as_tensor(edge_index).to(targets.device)
    if edges.ndim != 2 or edges.shape[0] != 2 or edges.is_floating_point():
        raise ValueError(
            f"edge_index must hold integers of shape (2, E), got {edges.dtype} "
            f"{tuple(edges.shape)}. Put the neighbours in row 0 and their centres in row 1."
        )
    if is_free_to_read(edges) and edges.numel():
        for row, table in zip(edges, (sources, targets), strict=True):
            if row.min() < 0 or row.max() >= len(table):
                raise ValueError(
                    f"edge_index names points {int(row.min())} to {int(row.max())}, and there are "
                    f"{len(table)}. Number the rows of all clouds through, from 0."
                )
    return edges.long()


@torch.no_grad()
def graph_neighbours(edges: Tensor, sources: Arranged, targets: Arranged, least: int) -> Tensor:
    """What ``nearest`` returns, along ``edges``. In one cloud, a site is its own neighbour.

    The widest neighbourhood is unknown without waiting for the device. So each keeps its nearest
    ``least`` sites, or twice the mean number if that is more.
    """
    count = targets.of_row.shape[0]
    width = max(least, 2 * edges.shape[1] // max(count, 1) + 1)
    own, place, near = _ranked(edges, sources, targets)
    index = own.new_full((count + 1, width + 1), -1, dtype=torch.int32)
    index[own, place.clamp_max(width)] = near
    return index[:count, :width].contiguous()


def graph_groups(edges: Tensor, sources: Arranged, targets: Arranged) -> Groups:
    """All the edges, however uneven, at the price of waiting for the device."""
    count = targets.of_row.shape[0]
    own, place, near = _ranked(edges, sources, targets)
    sizes = own.bincount(minlength=count + 1)
    widths = sizes.clamp_min(_NARROWEST).double().log2().ceil().exp2().long()
    widths[count] = 0
    for width in widths[:count].unique().tolist() or [_NARROWEST]:
        members = widths == width
        rows, used = members.nonzero()[:, 0], members[own]
        index = near.new_full((len(rows), int(sizes[rows].max()) if count else 0), -1)
        index[(members.cumsum(0) - 1)[own[used]], place[used]] = near[used]
        yield rows, index


def radius_groups(sites: Sites, radius: float, queries: Sites) -> Groups:
    """The sites nearer than ``radius``. Crowded queries search again, with more room."""
    pending, k = torch.arange(len(queries), device=queries.ids.device), _NARROWEST
    while True:
        crowded = []
        for rows in pending.split(_MOST_INDICES // k):
            index = within(sites, radius, k, queries.subset(rows))
            full = index[:, -1] >= 0
            if full.any() and len(sites) > MAX_K:
                _check_crowding(sites, radius, queries.subset(rows[full][:1]))
            crowded.append(rows[full])
            yield rows[~full], index[~full]
        pending, k = torch.cat(crowded), 2 * k
        if not len(pending):
            return


def _check_crowding(sites: Sites, radius: float, query: Sites) -> None:
    near = squared_norms(sites.points.detach() - query.points.detach()) < radius**2
    if (count := int((near & (sites.ids == query.ids)).sum())) > MAX_K:
        raise ValueError(
            f"radius={radius} holds {count:,} points; the limit is {MAX_K:,}. Lower it."
        )


@torch.no_grad()
def _ranked(edges: Tensor, sources: Arranged, targets: Arranged) -> tuple[Tensor, Tensor, Tensor]:
    """Each edge's centre, its rank there by length, and its neighbour. Void edges come last."""
    count = targets.of_row.shape[0]
    near, own = sources.of_row[edges[0]], targets.of_row[edges[1]]
    kept = sources.sites.ids[near] == targets.sites.ids[own]
    if sources is targets:
        loops = torch.arange(count, device=edges.device)
        kept = torch.cat([kept & (near != own), torch.ones_like(loops, dtype=torch.bool)])
        near, own = torch.cat([near, loops]), torch.cat([own, loops])
    distances = squared_norms(sources.sites.points[near] - targets.sites.points[own])
    own = own.where(kept & (targets.sites.ids[own] < targets.sites.count), count)

    order = distances.argsort(stable=True)
    own, by_centre = own[order].sort(stable=True)
    place = torch.arange(own.shape[0], device=own.device) - torch.searchsorted(own, own)
    return own, place, near[order[by_centre]].int()
