"""The public nearest-neighbour search."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchmanifold._cloud import Array, Cloud, as_integer, full_precision, pack
from torchmanifold._math import chunks, safe_divide, safe_sqrt
from torchmanifold.search.dispatch import arrange, nearest, ranked

MAX_K = 2**16


class Neighbours(NamedTuple):
    """``(..., M, k)`` distances and indices, nearest first. A missing neighbour is inf and -1."""

    distances: Tensor
    indices: Tensor


def knn(
    points: Array,
    k: int,
    *,
    queries: Array | None = None,
    mask: Array | None = None,
    batch: Array | None = None,
    query_mask: Array | None = None,
    query_batch: Array | None = None,
) -> Neighbours:
    """The exact ``k`` nearest points to each query, within its own cloud.

    Args:
        points: ``(..., N, D)``, or ``(N, D)`` with ``batch``.
        k: Neighbours to return. A point is its own nearest neighbour.
        queries: ``(..., M, D)``, or ``(M, D)`` with ``query_batch``. The points by default.
        mask: ``(..., N)``, true for real points.
        batch: ``(N,)`` cloud of each point.
        query_mask: The same for the queries.
        query_batch: The same for the queries.

    Returns:
        Differentiable distances, and indices along the N axis of ``points``.

    Examples:
        >>> line = torch.tensor([[0.0], [1.0], [3.0]])
        >>> tm.knn(line, 2, queries=torch.tensor([[2.5]]))
        Neighbours(distances=tensor([[0.5000, 1.5000]]), indices=tensor([[2, 1]]))
    """
    k = check_k(k)
    if queries is not None:
        cloud, asked = pack_pair(
            points=(points, mask, batch), queries=(queries, query_mask, query_batch)
        )
    elif query_mask is not None or query_batch is not None:
        raise ValueError("query_mask and query_batch describe queries. Pass queries too.")
    else:
        cloud = asked = pack(points, mask, batch)
    check_range(cloud)

    with full_precision(cloud.points.device):
        searched = arrange(cloud, merge=False)
        asking = searched if asked is cloud else arrange(asked, merge=False)
        index = nearest(searched.sites, k, asking.sites)
        if not len(cloud.points):
            distances = asked.points.new_full(index.shape, torch.inf)
            return Neighbours(asked.per_row(distances), asked.per_row(index.long()))
        distances, rows = ranked(searched, asking, index)
        distances = _Distances.apply(asked.points, cloud.points, rows, distances)
        return Neighbours(asked.per_row(distances), asked.per_row(cloud.caller_index(rows)))


def check_k(k: int) -> int:
    k = as_integer(k, "k", least=1)
    if k > MAX_K:
        raise ValueError(f"k is {k:,}; the limit is {MAX_K:,}. Thin the cloud instead.")
    return k


def pack_pair(**given: tuple[Array, Array | None, Array | None]) -> tuple[Cloud, Cloud]:
    """Two named sets of clouds that correspond, each given as points, mask and batch."""
    (name, one), (other_name, other) = given.items()
    clouds = pack(*one, name=name), pack(*other, name=other_name)
    matched = match_clouds(*clouds, one[2] is not None, (name, other_name))
    if (one[2] is None) != (other[2] is None):
        raise ValueError(f"Pass a batch vector for both {name} and {other_name}, or for neither.")
    return matched


def match_clouds(
    cloud: Cloud, asked: Cloud, ragged: bool, names: tuple[str, str]
) -> tuple[Cloud, Cloud]:
    """Give two sets of clouds one dtype and one numbering."""
    if asked.ambient != cloud.ambient or (not ragged and asked.cloud_shape != cloud.cloud_shape):
        raise ValueError(
            f"{names[1]} of shape {(*asked.row_shape, asked.ambient)} do not match {names[0]} of "
            f"shape {(*cloud.row_shape, cloud.ambient)}. Only the number of rows may differ."
        )
    if asked.points.device != cloud.points.device:
        raise ValueError(
            f"{names[1]} are on {asked.points.device}. Move them to the device of {names[0]}."
        )
    dtype = torch.promote_types(cloud.points.dtype, asked.points.dtype)
    count = max(cloud.count, asked.count)

    def widen(part: Cloud) -> Cloud:
        ids = torch.where(part.ids == part.count, count, part.ids)
        shape = (count,) if ragged else part.cloud_shape
        return replace(part, points=part.points.to(dtype), ids=ids, count=count, cloud_shape=shape)

    return widen(cloud), widen(asked)


def check_range(cloud: Cloud) -> None:
    if not cloud.points.numel():
        return
    magnitudes = cloud.points.detach().abs().amax(1).nan_to_num(0, 0)
    largest = float(magnitudes.where(cloud.ids < cloud.count, 0).max())
    limits = torch.finfo(cloud.points.dtype)
    if (
        largest
        and not limits.tiny**0.5 / limits.eps < largest < (limits.max / cloud.ambient) ** 0.5 / 2
    ):
        raise ValueError(
            f"points reach {largest:.3g}, so their squared distances do not fit "
            f"{cloud.points.dtype}. Rescale them, or pass float64."
        )


class _Distances(torch.autograd.Function):
    """The gradient of known distances, in chunks, so that no ``(M, k, D)`` tensor is kept."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        *given, distances = inputs
        ctx.save_for_backward(*given)
        ctx.mark_dirty(distances)
        return distances

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        queries, points, index = ctx.saved_tensors
        to_queries, to_points = torch.zeros_like(queries), torch.zeros_like(points)
        for rows in chunks(index, index.shape[1] * points.shape[1]):
            near = index[rows].clamp_min(0)
            offsets = (points[near] - queries[rows, None]).where(index[rows, :, None] >= 0, 0)
            lengths = safe_sqrt(offsets.square().sum(2))
            scale = safe_divide(gradients[0][rows].where(index[rows] >= 0, 0), lengths)
            pull = offsets * scale[..., None]
            to_queries[rows] = -pull.sum(1)
            to_points.index_add_(0, near.flatten(), pull.flatten(0, 1))
        return to_queries, to_points, None, None
