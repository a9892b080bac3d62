"""A graph Laplacian that damps flow where the manifold bends, after Kim, Tompkin and Theobalt.

The idea is theirs. The formula for the weights is our reconstruction.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from typing_extensions import Unpack

from torchmanifold._cloud import Array, as_integer, as_real, check_amount
from torchmanifold._math import matmul, safe_divide, safe_sqrt
from torchmanifold.geometry import segments
from torchmanifold.geometry.local import Neighbourhoods, Patches, as_patches
from torchmanifold.losses.reduction import Reduction, reduce_rows
from torchmanifold.losses.tangents import by_row
from torchmanifold.search import arrange, check_edges, nearest

_FLOOR = 1e-4  # of the damping, which keeps the graph connected


class Edges(NamedTuple):
    """A directed graph on the rows of all clouds, numbered through."""

    edge_index: Tensor  # (2, E): neighbours, then their centres
    weights: Tensor  # (E,), 0 for the loops that stand in for missing neighbours


def curvature_edge_weights(
    points: Array | Patches,
    dim: int | None = None,
    *,
    neighbours: int = 12,
    strength: float = 6.0,
    **neighbourhoods: Unpack[Neighbourhoods],
) -> Edges:
    """Gaussian weights of the edges to each point's neighbours, damped along curved directions.

    The damping is ``exp(-strength * r * |II(z, .)|)`` for an edge with the unit tangent z at its
    centre, where r is the typical radius of the patches.

    Args:
        points: ``(..., N, D)``, or the result of ``local_patches``.
        dim: The manifold's dimension.
        neighbours: Edges at each point.
        strength: 0 gives the usual, isotropic graph.
        neighbourhoods: The keyword arguments of ``local_patches``. Here ``edge_index`` is
            the graph to weigh, and the patches still come from a search.
    """
    return _weighted_graph(points, dim, neighbours, strength, neighbourhoods)[1]


def curvature_laplacian(
    points: Array | Patches,
    dim: int | None = None,
    *,
    neighbours: int = 12,
    strength: float = 6.0,
    **neighbourhoods: Unpack[Neighbourhoods],
) -> Tensor:
    """The sparse ``(N, N)`` Laplacian of ``curvature_edge_weights``, added to their transpose.

    Several clouds make one block each. Merging the entries waits for the GPU.

    Examples:
        >>> laplacian = tm.curvature_laplacian(tm.datasets.torus(500).points, 2)
        >>> laplacian.shape, bool((laplacian @ torch.ones(500)).abs().max() < 1e-5)
        (torch.Size([500, 500]), True)
    """
    patches, (index, weights) = _weighted_graph(points, dim, neighbours, strength, neighbourhoods)
    count, ends = len(patches.cloud.points), index.flatten()
    degrees = weights.new_zeros(count).index_add(0, ends, weights.repeat(2))
    diagonal = torch.arange(count, device=ends.device) * (count + 1)
    # Three times as fast as `coalesce`.
    keys = torch.cat([ends * count + index.flip(0).flatten(), diagonal])
    keys, slots = keys.unique(return_inverse=True)
    entries = weights.new_zeros(len(keys)).index_add(
        0, slots, torch.cat([-weights, -weights, degrees])
    )
    places = torch.stack([keys // count, keys % count])
    return torch.sparse_coo_tensor(
        places, entries, (count, count), is_coalesced=True, check_invariants=False
    )


def smoothness_loss(
    values: Array,
    points: Array | Patches,
    dim: int | None = None,
    *,
    neighbours: int = 12,
    strength: float = 6.0,
    weights: Array | None = None,
    reduction: Reduction = "mean",
    **neighbourhoods: Unpack[Neighbourhoods],
) -> Tensor:
    """At each point, the weighted squared change of ``(..., N, ...)`` values along its edges.

    The sum is ``f.T @ curvature_laplacian(points, dim) @ f``. The gradient reaches only the values,
    since the points could lower it by bending. The other arguments are those of
    ``curvature_edge_weights`` and ``residual_loss``.
    """
    with torch.no_grad():
        patches, edges = _weighted_graph(points, dim, neighbours, strength, neighbourhoods)
    table, (near, own) = by_row(patches, as_real(values, "values")), edges.edge_index
    changes = table.index_select(0, near) - table.index_select(0, own)
    terms = edges.weights * changes.where(edges.weights[:, None] > 0, 0).square().sum(1)
    totals = terms.new_zeros(table.shape[0]).index_add(0, own, terms)
    return reduce_rows(patches, totals, weights, reduction)


def check_graph(neighbours: int, strength: float) -> None:
    as_integer(neighbours, "neighbours", least=1)
    check_amount(strength, "strength")


def _weighted_graph(
    points: Array | Patches,
    dim: int | None,
    neighbours: int,
    strength: float,
    options: Neighbourhoods,
) -> tuple[Patches, Edges]:
    check_graph(neighbours, strength)
    given = options.pop("edge_index", None)
    patches = as_patches(points, dim, ("frames", "form", "radius"), options)
    sites, fit, table = patches.sites, patches.fit, patches.cloud.points
    index = (
        _nearest_edges(patches, neighbours) if given is None else check_edges(given, table, table)
    )

    def at(end: int, values: Tensor) -> Tensor:
        """By rows, in whose order the centres usually come."""
        return patches.by_row(values).index_select(0, index[end])

    ids = at(1, sites.ids)
    real = (index[0] != index[1]) & (at(0, sites.ids) == ids) & (ids < sites.count)
    chords = (at(0, sites.points) - at(1, sites.points)).where(real[:, None], 0)
    own = patches.arranged.of_row[index[1]]
    squared = chords.square().sum(1)
    # Each centre's own mean keeps the weights alike where the density varies.
    sums, counts = (
        torch.zeros_like(table[:, 0]).index_add(0, own, x) for x in (squared, real.to(table.dtype))
    )
    gaussian = (-safe_divide(squared, 2 * at(1, safe_divide(sums, counts)))).exp()

    logs = fit["radius"].where(fit["valid"], 1).log()
    typical = segments.spread(sites, segments.mean(sites, logs, fit["valid"]).exp())
    rows = (fit["form"] * typical[:, None, None, None]).flatten(2)
    bending = matmul(rows, rows.mT)  # the squared shape operator
    along = (at(1, fit["frames"]) * chords[..., None]).sum(1)
    turn2 = (at(1, bending) * along[:, :, None] * along[:, None]).sum((1, 2))
    damping = (-strength * safe_sqrt(safe_divide(turn2, along.square().sum(1)))).exp()
    return patches, Edges(index, (gaussian * damping.clamp_min(_FLOOR)).where(real, 0))


@torch.no_grad()
def _nearest_edges(patches: Patches, neighbours: int) -> Tensor:
    """Copies of a point are separate nodes, since they may hold different values."""
    sites, rows, of_row = arrange(patches.cloud, merge=False)
    index = nearest(sites, neighbours + 1)[of_row]
    own = torch.arange(index.shape[0], device=index.device)[:, None].expand_as(index)
    return torch.stack([rows[index].where(index >= 0, own), own]).flatten(1)
