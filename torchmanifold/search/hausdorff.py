"""The Hausdorff distance between clouds."""

import torch
from torch import Tensor

from torchmanifold._cloud import Array, full_precision
from torchmanifold._math import safe_sqrt, squared_norms
from torchmanifold.search.dispatch import arrange, nearest
from torchmanifold.search.neighbours import check_range, pack_pair
from torchmanifold.search.sites import Sites


def hausdorff_distance(
    a: Array,
    b: Array,
    *,
    directed: bool = False,
    a_mask: Array | None = None,
    b_mask: Array | None = None,
    a_batch: Array | None = None,
    b_batch: Array | None = None,
) -> Tensor:
    """The farthest that a point of either cloud lies from the other: exact and differentiable.

    Args:
        a: ``(..., N, D)``, or ``(N, D)`` with ``a_batch``. Rows that are not finite are left out.
        b: ``(..., M, D)``, likewise.
        directed: Measure only from the points of ``a`` to ``b``.
        a_mask: ``(..., N)``, true for real points.
        b_mask: The same for ``b``.
        a_batch: ``(N,)`` cloud of each point.
        b_batch: The same for ``b``.

    Returns:
        ``(...)`` distances: 0 from an empty cloud, and infinite to one.

    Examples:
        >>> a, b = torch.tensor([[0.0], [1.0]]), torch.tensor([[0.0], [4.0]])
        >>> tm.hausdorff_distance(a, b), tm.hausdorff_distance(a, b, directed=True)
        (tensor(3.), tensor(1.))
    """
    clouds = pack_pair(a=(a, a_mask, a_batch), b=(b, b_mask, b_batch))
    for cloud in clouds:
        check_range(cloud)
    with full_precision(clouds[0].points.device):
        one, other = (arrange(cloud, merge=False).sites for cloud in clouds)
        squared = _farthest_gap(one, other)
        if not directed:
            squared = torch.maximum(squared, _farthest_gap(other, one))
    return clouds[0].per_cloud(safe_sqrt(squared))


def _farthest_gap(queries: Sites, sites: Sites) -> Tensor:
    """Squared, for each cloud."""
    gaps = queries.points.new_zeros(queries.count + 1)
    if len(sites):
        index = nearest(sites, 1, queries)[:, 0].clamp_min(0)
        squared = squared_norms(queries.points - sites.points.index_select(0, index))
        gaps = gaps.scatter_reduce(0, queries.ids, squared, "amax")
    return gaps[:-1].masked_fill((queries.sizes > 0) & (sites.sizes == 0), torch.inf)
