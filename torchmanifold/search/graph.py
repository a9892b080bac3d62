"""Neighbourhoods from a graph that the caller already has."""

import torch
from torch import Tensor

from torchmanifold._cloud import Array, as_tensor, is_free_to_read
from torchmanifold._math import squared_norms
from torchmanifold.search.dispatch import Arranged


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
    """What :func:`nearest` returns, along ``edges``. In one cloud, a site is its own neighbour.

    The widest neighbourhood is unknown without waiting for the device. So each keeps its nearest
    ``least`` sites, or twice the mean number if that is more.
    """
    count, looped = targets.of_row.shape[0], sources is targets
    width = max(least, 2 * edges.shape[1] // max(count, 1) + 1)
    near, own = sources.of_row[edges[0]], targets.of_row[edges[1]]
    kept = sources.sites.ids[near] == targets.sites.ids[own]
    if looped:
        loops = torch.arange(count, device=edges.device)
        kept = torch.cat([kept & (near != own), torch.ones_like(loops, dtype=torch.bool)])
        near, own = torch.cat([near, loops]), torch.cat([own, loops])
    distances = squared_norms(sources.sites.points[near] - targets.sites.points[own])
    own = own.where(kept & (targets.sites.ids[own] < targets.sites.count), count)

    order = distances.argsort(stable=True)
    own, by_centre = own[order].sort(stable=True)
    place = torch.arange(own.shape[0], device=own.device) - torch.searchsorted(own, own)
    index = own.new_full((count + 1, width + 1), -1, dtype=torch.int32)
    index[own, place.clamp_max(width)] = near[order[by_centre]].int()
    return index[:count, :width].contiguous()
