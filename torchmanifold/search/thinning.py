"""The public farthest-point sampling."""

import torch
from torch import Tensor

from torchmanifold._cloud import Array, as_integer, check_amount, pack
from torchmanifold.search.dispatch import arrange, farthest
from torchmanifold.search.neighbours import check_range
from torchmanifold.search.sites import Arranged


@torch.no_grad()
def farthest_points(
    points: Array,
    count: int | None = None,
    *,
    spacing: float | None = None,
    mask: Array | None = None,
    batch: Array | None = None,
) -> Tensor:
    """Thin a cloud evenly: from its first point on, take the one farthest from all taken so far.

    Args:
        points: ``(..., N, D)``, or ``(N, D)`` with ``batch``.
        count: Stop at this many points of each cloud.
        spacing: Stop when every point is nearer than this to a chosen one. Chosen points are then
            at least this far apart.
        mask: ``(..., N)``, true for real points.
        batch: ``(N,)`` cloud of each point.

    Returns:
        ``(..., M)`` indices along the N axis, in the order chosen. M is the most that any cloud
        gave, and the other clouds end in -1.

    Examples:
        >>> line = torch.arange(9.0)[:, None]
        >>> tm.farthest_points(line, 3), tm.farthest_points(line, spacing=5)
        (tensor([0, 8, 4]), tensor([0, 8]))
    """
    cloud = pack(points, mask, batch)
    if count is None and spacing is None:
        raise ValueError("Pass count, the number of points to keep, or spacing, their distance.")
    count = cloud.longest if count is None else as_integer(count, "count", least=0)
    if count > cloud.longest:
        raise ValueError(f"count is {count:,}, and points has {cloud.longest:,} rows. Lower it.")
    check_range(cloud)
    arranged = arrange(cloud, merge=False)
    turns = thin(arranged, count, check_amount(spacing or 0, "spacing"))
    chosen = (turns >= 0).nonzero()[:, 0]
    rows = turns.new_full((cloud.count, int(turns.max()) + 1 if len(turns) else 0), -1)
    rows[arranged.sites.ids[chosen], turns[chosen]] = arranged.rows[chosen]
    return cloud.per_cloud(cloud.caller_index(rows))


def thin(arranged: Arranged, count: int, spacing: float) -> Tensor:
    """``farthest`` from the first finite row of each cloud."""
    sites, rows, of_row = arranged
    if not len(sites):
        return sites.ids
    first = rows.new_full((sites.count + 1,), len(rows) - 1)
    first.scatter_reduce_(0, sites.ids, rows, "amin")
    return farthest(sites, of_row[first[:-1]], count, spacing)
