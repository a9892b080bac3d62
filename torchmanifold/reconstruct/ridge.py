"""Ridges of the density, by Ozertem and Erdogmus's subspace-constrained mean shift."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchmanifold._cloud import Array, as_integer, as_real, check_amount, full_precision, pack_one
from torchmanifold._math import squared_norms
from torchmanifold.geometry import segments
from torchmanifold.geometry.checks import check_dim
from torchmanifold.geometry.patches import farthest_of
from torchmanifold.reconstruct.density import Density, Moments
from torchmanifold.search import Arranged, arrange, check_range, match_clouds, nearest

_MOST_STEPS = 300
_TOLERANCE = 1e-4  # bandwidths
_PROBES = 256
_SUPPORT = 24  # samples under a typical kernel
_FOCUSED = 0.45  # variance across the ridge, in squared bandwidths: the noise is 0.9 of one
_FOCUSED_MODE = 0.65  # modes need less, and merge sooner
_DISTINCT = 0.8  # a variance that no swell of the background reaches
_LADDER, _RUNGS = 2**0.25, 200
_SIGNIFICANT = 5.5  # standard errors
_LEVEL = 0.3  # bandwidths of mean shift along the ridge
_DENSE = 0.4  # of the typical density on the ridge


@dataclass(frozen=True, eq=False, repr=False)
class Ridge:
    """What ``density_ridge`` found: one row for each starting point that it kept.

    Attributes:
        points: ``(M, D)`` on the ridge.
        frames: ``(M, D, d)`` orthonormal directions along it.
        converged: ``(M,)`` whether the point came to rest, at a maximum across the ridge.
        density: ``(M,)`` there, as a share of the largest.
        index: ``(M,)`` ascending rows of the starting points.
        bandwidth: The standard deviation of the kernel.
    """

    points: Tensor
    frames: Tensor
    converged: Tensor
    density: Tensor
    index: Tensor
    bandwidth: float

    def __repr__(self) -> str:
        return (
            f"Ridge(points={tuple(self.points.shape)}, dim={self.frames.shape[2]}, "
            f"bandwidth={self.bandwidth:.3g}, converged={int(self.converged.sum())})"
        )


@torch.no_grad()
def density_ridge(
    points: Array,
    dim: int,
    *,
    bandwidth: float | None = None,
    weights: Array | None = None,
    starts: Array | None = None,
    min_density: float | None = None,
) -> Ridge:
    """The ridge of the samples' Gaussian kernel density: filaments, sheets or modes.

    Unlike ``denoise``, it needs no manifold: pieces may cross, branch and end. It has no
    gradient.

    Args:
        points: ``(N, D)``.
        dim: The ridge's dimension: 0 for modes, 1 for filaments.
        bandwidth: Of the kernel. By default about the width of the noise, or more if the samples
            are few.
        weights: ``(N,)``, 0 or more.
        starts: ``(M, D)`` points to move onto the ridge. The samples by default.
        min_density: Drop points below this share of the largest density, before and after they
            move; 0 keeps all. By default, those go that neither are dense nor stand out clearly.

    Examples:
        >>> ring = tm.datasets.sphere(2000, dim=1).with_gaussian_noise(0.05).with_clutter(0.2)
        >>> ridge = tm.density_ridge(ring.points, 1)
        >>> bool((ridge.points.norm(dim=1) - 1).abs().max() < 0.03)
        True
    """
    cloud = asked = pack_one(points, "density_ridge")
    if dim := as_integer(dim, "dim", least=0):
        check_dim(dim, cloud.ambient)
    if starts is not None:
        asked = pack_one(starts, "density_ridge", "starts")
        cloud, asked = match_clouds(cloud, asked, False, ("points", "starts"))
    if bandwidth is not None and not 0 < bandwidth < math.inf:
        raise ValueError(f"bandwidth must be a positive length, got {bandwidth}.")
    if min_density is not None and check_amount(min_density, "min_density") > 1:
        raise ValueError(f"min_density is a share of the largest, from 0 to 1, got {min_density}.")
    check_range(cloud)

    with full_precision(cloud.points.device):
        arranged = arrange(cloud)
        density = _samples(arranged, weights)
        bandwidth = float(bandwidth or _choose_bandwidth(density, dim))
        density = replace(density, bandwidth=bandwidth).summarised()
        sites, _, of_row = arranged if asked is cloud else arrange(asked)
        chosen = (sites.ids == 0).nonzero()[:, 0]
        moments = density.moments(sites.points[chosen], dim + 1)
        chosen = chosen[_worth_keeping(moments, min_density)]
        ends, rested = _climb(density, sites.points[chosen], dim)
        moments = density.moments(ends, dim + 1)
        peaked = moments.variances[:, dim] < 1
        kept = _worth_keeping(moments, min_density)
        if min_density is None:  # on the skirt of a ridge, a faint spur may run straight uphill
            level = squared_norms(moments.shift) < _LEVEL**2
            kept &= peaked & (level | _stands_out(moments))

    place = torch.full_like(of_row, -1)
    place[chosen[kept]] = kept.nonzero()[:, 0]
    index = (place[of_row] >= 0).nonzero()[:, 0]
    shares = moments.mass / moments.mass.max() if len(index) else moments.mass
    found = ends, moments.axes[..., :dim], rested & peaked, shares
    ends, frames, converged, shares = (part[place[of_row[index]]] for part in found)
    return Ridge(ends, frames, converged, shares, index, bandwidth)


def _samples(arranged: Arranged, weights: Array | None) -> Density:
    """The distinct points that have weight. The bandwidth is left to fill in."""
    sites, _, of_row = arranged
    given = torch.ones_like(of_row) if weights is None else weights
    each = as_real(given, "weights").to(of_row.device, torch.float64)
    if each.shape != of_row.shape or not (each.isfinite() & (each >= 0)).all():
        raise ValueError(
            f"weights must be finite, 0 or more, and of shape {tuple(of_row.shape)}, one for each "
            f"point. Got shape {tuple(each.shape)}."
        )
    each = each.where(sites.ids[of_row] == 0, 0)
    if not each.any():
        raise ValueError("points has no finite row with a positive weight. Pass some.")
    each = each / each.max()
    masses = each.new_zeros(len(sites), 2).index_add_(0, of_row, torch.stack([each, each**2], 1))
    masses = masses.to(sites.points.dtype)
    return Density(sites.subset(masses[:, 1] > 0), masses[masses[:, 1] > 0], math.nan)


def _choose_bandwidth(density: Density, dim: int) -> float:
    """The narrowest kernel that holds enough samples, and sees them as thin across the ridge."""
    nodes = density.nodes
    probes = nodes.subset(segments.sample(nodes, nodes.ids.new_tensor([_PROBES])))
    gaps = farthest_of(nodes, probes, nearest(nodes, _SUPPORT // 3, probes))
    bandwidth = float(gaps.median()) / max(2, nodes.points.shape[1] ** 0.5 / 2)
    if not bandwidth:
        raise ValueError("All the points are one, so they suggest no bandwidth. Pass one.")
    total = density.masses.double().sum(0)
    needed, previous = min(_SUPPORT, float(total[0] ** 2 / total[1]) / 4), math.inf
    for _ in range(_RUNGS):
        moments = replace(density, bandwidth=bandwidth).moments(probes.points, dim + 1)
        # Clutter is no guide, so the denser probes count for more.
        order = moments.variances[:, dim].argsort()
        votes = moments.mass.clamp_max(moments.mass.quantile(0.8))[order].cumsum(0)
        across = float(moments.variances[order[torch.searchsorted(votes, votes[-1] / 2)], dim])
        if moments.support.quantile(0.4) >= needed:
            if across <= (_FOCUSED if dim else _FOCUSED_MODE):
                break
            if previous < min(across, _DISTINCT):  # wider kernels begin to blur the next feature in
                return bandwidth / _LADDER
            previous = across
        bandwidth *= _LADDER
    return bandwidth


def _stands_out(moments: Moments) -> Tensor:
    errors = (0.75 / moments.support).sqrt()  # of the variance among uniform points, which is 1
    thin = moments.variances[:, -1] < (1 - _SIGNIFICANT * errors).clamp_max(_DISTINCT)
    return thin & (moments.mass > 1e-6)


def _worth_keeping(moments: Moments, min_density: float | None) -> Tensor:
    if not len(moments.mass):
        return moments.mass > 0
    if min_density is not None:
        return moments.mass >= min_density * moments.mass.max()
    clear = _stands_out(moments)
    typical = moments.mass[clear] if clear.any() else moments.mass
    return clear | (moments.mass >= _DENSE * typical.median())


def _climb(density: Density, starts: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Mean shift across the ridge. Returns where the points end, and which came to rest."""
    points, axes = starts.clone(), None
    moving = torch.arange(len(points), device=points.device)
    eps = torch.finfo(points.dtype).eps
    for _ in range(_MOST_STEPS):
        if not len(moving):
            break
        moments = density.moments(points[moving], dim + 1, axes)
        frames = moments.axes[..., :dim]
        steps = moments.shift - (frames * (frames * moments.shift[..., None]).sum(1)[:, None]).sum(
            2
        )
        points[moving] += density.bandwidth * steps
        rounding = squared_norms(points[moving] * (eps / density.bandwidth))
        restless = squared_norms(steps) > _TOLERANCE**2 + rounding
        moving, axes = moving[restless], moments.axes[restless]
    return points, torch.ones_like(points[:, 0], dtype=torch.bool).index_fill_(0, moving, False)
