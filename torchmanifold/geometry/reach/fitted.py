"""The reach from fitted patches: the largest curvature or ratio that noise cannot explain."""

from dataclasses import replace

import torch
from torch import Tensor

from torchmanifold._cloud import Cloud
from torchmanifold._math import matmul, take_or
from torchmanifold.fit import Fit, coefficient_count, symmetric_pairs
from torchmanifold.geometry import segments
from torchmanifold.geometry.adaptive import fit_at_scale
from torchmanifold.geometry.checks import check_resolution, fixed_scale
from torchmanifold.geometry.curvature import evaluate, following_maximum, steepest_direction
from torchmanifold.geometry.dimension import resolve_dim
from torchmanifold.geometry.patches import noise_variance, rounding_variance
from torchmanifold.geometry.reach.result import Bounds, facing_bound
from torchmanifold.geometry.scale import Probes, climb, default_degrees
from torchmanifold.geometry.survey import survey
from torchmanifold.search import (
    PairTest,
    Sites,
    arrange,
    lower_bound,
    nearest,
    partners,
)

_MARGIN = 3.0  # standard errors: the largest of many noisy curvatures is otherwise far too high
_POLISHED = 256  # the tightest points of each cloud get an exact search for their partner
_FIELDS: tuple[str, ...] = ("frames", "form", "offset", "radius", "misfit", "freedom")
_FIELDS += ("foot_gain", "tilt_gain", "form_covariance")


def fitted_bounds(cloud: Cloud, dim: int | None, k: int | None) -> Bounds:
    arranged = arrange(cloud)
    sites = arranged.sites
    dim = resolve_dim(cloud, sites, dim)
    fixed_k = fixed_scale(dim, k, None)[0]
    chosen, fit, degrees, thin = _fit_anchors(sites, dim, None if k is None else fixed_k)
    tried, valid = sites.subset(chosen), fit["valid"]
    check_resolution(sites, tried, valid, fixed_k)
    anchors, fit = tried.subset(valid), {name: part[valid] for name, part in fit.items()}

    # A fit with few degrees of freedom may look better than it is.
    variance = noise_variance(fit)
    typical = segments.median(anchors, variance, fit["valid"])[anchors.ids]
    rounding = rounding_variance(anchors.points)
    variance = torch.maximum(variance * (1 + 4 / fit["freedom"]) ** 2, typical) + rounding
    relative = variance / fit["radius"] / fit["radius"]  # backward would overflow on the square
    bending = _bending(fit, relative, degrees[anchors.ids], sites.backend)

    feet = replace(anchors, points=anchors.points + fit["offset"])
    frame_rounding = (4 * torch.finfo(variance.dtype).eps) ** 2
    tilt_variance = relative * fit["tilt_gain"] / dim + frame_rounding
    variances = variance * fit["foot_gain"] + rounding, tilt_variance
    test = PairTest(fit["frames"], fit.get("normal"), fit["radius"], *variances, _MARGIN)
    partner = partners(feet, test, fit["valid"], opening=1.0)
    order = segments.ranking(feet, -facing_bound(feet, test, partner))
    place = torch.arange(len(feet), device=order.device) - feet.bounds[feet.ids]
    tightest = order[place < _POLISHED].sort().values
    partner[tightest] = partners(feet, test, fit["valid"], opening=0.0, asking=tightest)

    numbers = (valid.cumsum(0) - 1).where(valid, -1)
    of_row = take_or(numbers, nearest(tried, 1, sites)[:, 0], -1)[arranged.of_row]
    rows, facing = arranged.rows[chosen[valid]], facing_bound(feet, test, partner)
    return Bounds(feet, rows, of_row, bending, facing, partner, fit["radius"], thin)


def _fit_anchors(sites: Sites, dim: int, k: int | None) -> tuple[Tensor, Fit, Tensor, Tensor]:
    """The anchors' positions and patches, and each cloud's degree and thinness.

    Degree 4 is used where the data allows, since a parabola fitted to a circle is too curved.
    """
    fields = _FIELDS + (("normal",) if sites.points.shape[1] == dim + 1 else ())
    highest = default_degrees(dim)[-1]
    surveyed = survey(sites, dim)
    fitter = surveyed.inliers
    if k is not None:
        degree = highest if k > 1.5 * coefficient_count(dim, highest) else 2
        chosen = surveyed.positions[fitter.anchors(k)]
        degrees = torch.full_like(sites.sizes, degree)
        return chosen, fitter.exact(sites.subset(chosen), k, degree, fields), degrees, degrees > 0

    probes = Probes(fitter)
    scale = climb(probes, highest, "curvature")
    cramped = ~(scale.risk.isfinite() & scale.resolved)
    if highest > 2 and cramped[:-1].any():
        scale = climb(probes, 2, "curvature").where(cramped, scale)
    chosen = surveyed.positions[fitter.anchors(scale.sizes[:-1])]
    anchors, noisiness = sites.subset(chosen), surveyed.noisiness[chosen]
    fit = fit_at_scale(surveyed, scale, anchors, noisiness, fields, shared=False)
    return chosen, fit, scale.degree, scale.resolved[:-1]


def _bending(fit: Fit, relative_variance: Tensor, degrees: Tensor, backend: str) -> Tensor:
    """A lower confidence bound on each patch's largest curvature."""
    ambient, dim = fit["frames"].shape[1:]
    form = fit["form"] * fit["radius"][:, None, None, None]
    u = steepest_direction(form, fit.get("normal"), backend)
    if form.requires_grad:
        u = following_maximum(form, u)  # the margin depends on the direction too
    products = torch.stack([(2 - (a == b)) * u[:, a] * u[:, b] for a, b in symmetric_pairs(dim)], 1)
    gain = matmul(products[:, None], matmul(fit["form_covariance"], products[..., None]))[:, 0, 0]
    squared = evaluate(form, u, u).square().sum(1)
    bend = lower_bound(squared, relative_variance * gain, ambient - dim, _MARGIN).clamp_min(0)
    overshoot = (degrees == 2) * (dim + 2) / (2 * dim + 16) * bend.square()
    return bend / (1 + overshoot) / fit["radius"]
