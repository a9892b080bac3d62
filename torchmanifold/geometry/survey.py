"""A first look at a cloud: the noise around each point, and which points are outliers."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchmanifold._math import safe_divide, squared_norms, take_or
from torchmanifold.fit import coefficient_count
from torchmanifold.geometry import segments
from torchmanifold.geometry.ladder import LARGEST_K
from torchmanifold.geometry.patches import (
    Fitter,
    farthest_of,
    noise_variance,
    rounding_variance,
    thickness,
)
from torchmanifold.search import Sites, nearest

_THIN = 0.35
_OUTLYING = 5.0  # standard deviations
_ALOOF = 0.05  # in patch radii: no smooth surface strays this far from its quadric
_OVERLAP = 12  # a first look needs fewer patches than an estimate
_JURY = 16  # neighbourhoods
_COMPANY = 4  # strays in one neighbourhood, which chance seldom brings together
_PURGES = 3  # outliers inflate the noise around them, and so hide each other
_FIELDS = ("offset", "radius", "eigenvalues", "misfit", "foot_gain")


class Survey(NamedTuple):
    inliers: Fitter
    positions: Tensor  # of the inliers among the sites
    noisiness: Tensor  # at each site: the noise variance around it over its cloud's median


class _Look(NamedTuple):
    """What each site's patch, fitted without it, says."""

    excess: Tensor  # the noise variance below which the site is an outlier
    noise: Tensor  # that of the smallest thin patch, or NaN
    radius: Tensor  # of the first patch, or NaN


def survey(sites: Sites, dim: int) -> Survey:
    """Compare each point with the quadric through its neighbours, fitted without it.

    First every point that stands out from a wide jury is set aside. Then those that fit the noise
    of their own neighbours return: a sharp edge stays rough without them, and a smooth surface
    without its outliers does not.
    """
    k, live = 4 * coefficient_count(dim, 2), sites.ids < sites.count
    inlier, watched = live.clone(), live.clone()
    look = _Look(*sites.points.new_zeros(3, len(sites)))
    with torch.no_grad():
        for remaining in reversed(range(_PURGES + 1)):
            first = remaining == _PURGES
            fitter = Fitter(sites.subset(inlier), dim, _OVERLAP)
            asked = fitter.sites if first else sites.subset(watched)
            own = (inlier.cumsum(0) - 1).where(inlier, -1)[watched]
            for whole, part in zip(look, _look(fitter, asked, own, k), strict=True):
                whole[watched] = part
            noise, radius = (
                segments.median(sites, x, inlier & (x >= 0))[sites.ids] for x in look[1:]
            )

            # Most points are plainly in order, and need no trial.
            lone = (radius > 0) & ~(look.radius < 1.5 * radius)
            on_trial = watched & ((look.excess > noise / 2) | lone)
            guilty = _trial(sites, fitter.sites, look, inlier, on_trial, k, wide=first)
            inlier[watched] = inlier[watched] if remaining else True
            inlier[on_trial] &= ~guilty
            if inlier.equal(live):
                break
            watched = live & ~inlier
            around = nearest(sites, 2 * k, sites.subset(watched))
            watched[around[around >= 0]] = True
            watched |= live & (look.noise > _OUTLYING**2 * noise)
        aside = live & ~inlier
        inlier[aside] = _in_a_feature(sites, aside, look.radius.where(inlier, torch.nan), k)
    inliers = Fitter(sites.subset(inlier), dim)
    return Survey(
        inliers, inlier.nonzero()[:, 0], _noisiness(sites, inliers, look.noise[inlier], k)
    )


def _trial(
    sites: Sites,
    jurors: Sites,
    look: _Look,
    inlier: Tensor,
    on_trial: Tensor,
    k: int,
    *,
    wide: bool,
) -> Tensor:
    """Whether each point on trial strays from its patch, or is in none of its neighbours'."""
    accused, noise = sites.subset(on_trial), look.noise[inlier]
    index = nearest(jurors, k, accused)
    allowed = segments.around(noise, index)
    if wide:
        allowed = torch.minimum(
            allowed, segments.around(noise, nearest(jurors, _JURY * k, accused))
        )
    # Midway between two sheets, a point may lie on the quadric through both.
    gaps = farthest_of(jurors, accused, nearest(jurors, 2, accused))
    radii = segments.around(look.radius[inlier], index)
    return (look.excess[on_trial] > allowed) | ((radii > 0) & (gaps > 1.5 * radii))


def _in_a_feature(sites: Sites, aside: Tensor, radii: Tensor, k: int) -> Tensor:
    """Points that stray together, as densely as the inliers lie, are a sharp rim and no clutter."""
    strays = sites.subset(aside)
    index = nearest(sites, k, strays)
    dense = farthest_of(sites, strays, index) < 1.2 * segments.around(radii, index)
    return dense & ((aside[index] & (index >= 0)).sum(1) >= _COMPANY)


@torch.no_grad()
def _noisiness(sites: Sites, inliers: Fitter, noise: Tensor, k: int) -> Tensor:
    """A median over a wide neighbourhood, of which an edge takes up too little to count."""
    sizes = inliers.sites.sizes
    posts = inliers.sites.subset(inliers.sample((2 * sizes // (_JURY * k)).clamp_min(64)))
    levels = segments.around(noise, nearest(inliers.sites, _JURY * k, posts))
    ratios = safe_divide(levels, segments.median(posts, levels, levels >= 0)[posts.ids])
    return take_or(ratios, nearest(posts, 1, sites)[:, 0], 0)


def _look(fitter: Fitter, asked: Sites, own: Tensor, k: int) -> _Look:
    """Double each neighbourhood until its patch is thin."""
    codimension = asked.points.shape[1] - fitter.dim
    excess = asked.points.new_zeros(len(asked))
    noise, radius = excess.new_full((2, len(asked)), torch.nan)
    due = torch.full_like(own, k)  # the next size that each site tries, or 0
    while due.any():
        k = int(due[due > 0].min())
        pending = torch.nonzero(due == k)[:, 0]
        queries = asked if len(pending) == len(asked) else asked.subset(pending)
        fit = fitter.shared(queries, k, 2, _FIELDS, own[pending])
        valid, variance = fit["valid"], noise_variance(fit)
        distance2 = squared_norms(fit["offset"])
        leeway = 1 + fit["foot_gain"].clamp_max(1)  # lying beyond a boundary is no excuse
        surprise = distance2 / (codimension * leeway * _OUTLYING**2)
        # On clean data the residuals are bias, which varies widely from one patch to the next.
        aloof = distance2 > (_ALOOF * fit["radius"]) ** 2
        surprise = (surprise - rounding_variance(queries.points)).where(
            aloof | (surprise > variance), 0
        )
        excess[pending] = surprise.where(valid, excess[pending])
        noise[pending] = variance.where(valid, noise[pending])
        radius[pending] = fit["radius"].where(valid & radius[pending].isnan(), radius[pending])
        thick, sizes = thickness(fit, fitter.dim), fitter.sites.bounds.diff()
        # Where doubling cannot be enough for a typical site, the cloud skips a step.
        hopeless = segments.median(queries, thick, valid) > _THIN * 2 ** (1 / fitter.dim)
        wider = k * (2 + 2 * (hopeless & (8 * k <= sizes) & (4 * k <= LARGEST_K)))
        wider = wider.where((2 * wider <= sizes) & (wider <= LARGEST_K), 0)
        due[pending] = wider[queries.ids].where(~valid | (thick >= _THIN), 0)
    return _Look(excess, noise, radius)
