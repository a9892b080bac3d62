"""Reductions over each cloud's sites. Dead sites form one more segment, after the last cloud."""

import torch
from torch import Tensor

from torchmanifold._math import chunks, safe_divide, squared_norms
from torchmanifold.search import Sites

_LAST = torch.iinfo(torch.int64).max


def total(sites: Sites, values: Tensor) -> Tensor:
    """``(count + 1, ...)`` sums of values that are 0 at dead sites."""
    if sites.count == 1:  # a GPU's atomic adds would all queue for one address
        return torch.stack([values.sum(0), values.new_zeros(values.shape[1:])])
    sums = values.new_zeros(sites.count + 1, *values.shape[1:], dtype=torch.float64)
    return sums.index_add(0, sites.ids, values.double()).to(values.dtype)


def mean(sites: Sites, values: Tensor, counted: Tensor) -> Tensor:
    sums = total(sites, values.where(counted, 0))
    return safe_divide(sums, total(sites, counted.to(values.dtype)))


def largest(sites: Sites, values: Tensor) -> Tensor:
    """``(count + 1,)`` maxima, without gradient, of values that are 0 at dead sites or above."""
    values = values.detach()
    if sites.count == 1 and values.numel():
        return torch.stack([values.amax(), values.new_zeros(())])
    return values.new_zeros(sites.count + 1).scatter_reduce_(0, sites.ids, values, "amax")


def spread(sites: Sites, values: Tensor) -> Tensor:
    """Each cloud's value at its sites. What dead sites get is finite but means nothing."""
    if sites.count == 1:
        return values[:1].expand(sites.ids.shape[0], *values.shape[1:])
    return values.index_select(0, sites.ids)


def size(sites: Sites, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Each cloud's RMS radius under weights that sum to 1, or 1 if it has none; and which have."""
    counted = (shares > 0)[:, None]
    centre = total(sites, shares[:, None] * sites.points)
    arms = (sites.points - spread(sites, centre)).where(counted, 0)
    squared = total(sites, shares * arms.square().sum(1))
    return squared.where(squared > 0, 1).sqrt(), squared > 0


def ranking(sites: Sites, values: Tensor) -> Tensor:
    """The sites cloud by cloud, each cloud's in ascending order of ``values``."""
    # Integers sort six times as fast, and the bits of floats order them but for the sign.
    bits = values.detach().double().view(torch.int64)
    keys = bits ^ ((bits >> 63) & _LAST)
    if sites.count == 1:
        return keys.where(sites.ids == 0, _LAST).argsort(stable=True)
    order = keys.argsort(stable=True)
    return order[sites.ids[order].argsort(stable=True)]


def top(sites: Sites, values: Tensor, count: int) -> Tensor:
    """Ascending positions of the ``count`` sites with the largest values in each cloud."""
    place = torch.arange(len(sites), device=values.device) - sites.bounds[sites.ids]
    return ranking(sites, -values)[place < count].sort().values


def median(sites: Sites, values: Tensor, counted: Tensor) -> Tensor:
    """``(count + 1,)`` medians, or 0 for a cloud with nothing counted."""
    counts = total(sites, counted.long())
    if not len(values):
        return counts.to(values.dtype)
    if sites.count == 1 and counts[0]:  # selecting is much faster than sorting
        return torch.stack([-(-values[counted]).median(), values.new_zeros(())])
    order = ranking(sites, values.where(counted, torch.inf))
    middle = (sites.bounds[:-1] + counts // 2).clamp_max(len(values) - 1)
    return values[order[middle]].where(counts > 0, 0)


def around(values: Tensor, index: Tensor) -> Tensor:
    """The median over each row of ``index``, leaving out -1 and NaN, or 0 if nothing is left."""
    padded = torch.cat([values, values.new_full((1,), torch.nan)])
    parts = [padded[index[rows]].nanmedian(1).values for rows in chunks(index, index.shape[1])]
    return torch.cat(parts).nan_to_num(0)


def shuffled(sites: Sites) -> Tensor:
    """The sites of each cloud by their distance from its centroid.

    Even steps through that order are as good as a random draw, but do not change when the cloud
    is shuffled, moved or scaled.
    """
    points = sites.points.detach().double()
    centres = total(sites, points) / sites.bounds.diff().clamp_min(1)[:, None]
    return ranking(sites, squared_norms(points - spread(sites, centres)))


def sample(sites: Sites, counts: Tensor, order: Tensor | None = None) -> Tensor:
    """Ascending positions of ``counts`` sites from each cloud, or of all that it has.

    ``order`` saves computing ``shuffled`` again.
    """
    sizes = sites.sizes
    counts = torch.minimum(counts, sizes)
    if counts.equal(sizes):
        return torch.arange(int(sites.bounds[-1]), device=sizes.device)
    order = shuffled(sites) if order is None else order
    ids = torch.repeat_interleave(counts)
    draws = torch.arange(len(ids), device=ids.device) - (counts.cumsum(0) - counts)[ids]
    steps = (2 * draws + 1) * sizes[ids] // (2 * counts[ids])
    return order[sites.bounds[ids] + steps].sort().values
