"""The reach from fitted patches: the largest curvature or ratio that noise cannot explain."""

from dataclasses import replace

import torch
from torch import Tensor

from torchmanifold._cloud import Cloud
from torchmanifold._math import take_or
from torchmanifold.fit import Fit, coefficient_count
from torchmanifold.geometry import segments
from torchmanifold.geometry.adaptive import fit_at_scale
from torchmanifold.geometry.checks import check_resolution, fixed_scale
from torchmanifold.geometry.dimension import resolve_dim
from torchmanifold.geometry.patches import noise_variance, rounding_variance
from torchmanifold.geometry.plan import Plan
from torchmanifold.geometry.reach.bending import MARGIN, bending_bound, bending_fields
from torchmanifold.geometry.reach.doubts import find_doubts
from torchmanifold.geometry.reach.result import Bounds, facing_bound
from torchmanifold.geometry.scale import Probes, climb, degrees_to_try
from torchmanifold.geometry.survey import Survey, survey
from torchmanifold.search import (
    PairTest,
    Sites,
    arrange,
    nearest,
    partners,
)

_PEAKS, _AROUND = 3, 40
_POLISHED = 256  # the tightest points of each cloud get an exact search for their partner
_FIELDS = ("offset", "misfit", "freedom", "foot_gain", "tilt_gain")


def fitted_bounds(cloud: Cloud, dim: int | None, k: int | None) -> Bounds:
    arranged = arrange(cloud)
    sites = arranged.sites
    dim = resolve_dim(cloud, sites, dim)
    fixed_k = fixed_scale(dim, k, None)[0]
    surveyed = survey(sites, dim)
    chosen, fit, degrees, thin = _fit_anchors(sites, surveyed, None if k is None else fixed_k)
    tried, valid = sites.subset(chosen), fit["valid"]
    check_resolution(sites, tried, valid, fixed_k)
    anchors, fit = tried.subset(valid), {name: part[valid] for name, part in fit.items()}

    # A fit with few degrees of freedom may look better than it is.
    variance = noise_variance(fit)
    typical = segments.median(anchors, variance, fit["valid"])[anchors.ids]
    rounding = rounding_variance(anchors.points)
    variance = torch.maximum(variance * (1 + 4 / fit["freedom"]) ** 2, typical) + rounding
    relative = variance / fit["radius"] / fit["radius"]  # backward would overflow on the square
    plan = Plan(surveyed.inliers, fit["size"], degrees[anchors.ids])
    bending = bending_bound(fit, relative, plan.degrees, sites.backend)

    feet = replace(anchors, points=anchors.points + fit["offset"])
    frame_rounding = (4 * torch.finfo(variance.dtype).eps) ** 2
    tilt_variance = relative * fit["tilt_gain"] / dim + frame_rounding
    variances = variance * fit["foot_gain"] + rounding, tilt_variance
    test = PairTest(fit["frames"], fit.get("normal"), fit["radius"], *variances, MARGIN)
    partner = partners(feet, test, fit["valid"], opening=1.0)
    tightest = segments.top(feet, facing_bound(feet, test, partner), _POLISHED)
    partner[tightest] = partners(feet, test, fit["valid"], opening=0.0, asking=tightest)

    numbers = (valid.cumsum(0) - 1).where(valid, -1)
    of_row = take_or(numbers, nearest(tried, 1, sites)[:, 0], -1)[arranged.of_row]
    rows, facing = arranged.rows[chosen[valid]], facing_bound(feet, test, partner)
    doubts = find_doubts(feet, fit, plan, bending, facing, thin)
    return Bounds(feet, rows, of_row, bending, facing, partner, doubts, fit["frames"], fit["form"])


def _fit_anchors(
    sites: Sites, surveyed: Survey, k: int | None
) -> tuple[Tensor, Fit, Tensor, Tensor]:
    """The anchors' positions and patches, and each cloud's degree and thinness.

    Degree 4 is used where the data allows, since a parabola fitted to a circle is too curved.
    """
    fitter, dim = surveyed.inliers, surveyed.inliers.dim
    fields, highest = _FIELDS + bending_fields(sites.points.shape[1], dim), degrees_to_try(dim)[-1]
    if k is None:
        probes = Probes(surveyed)
        scale = climb(probes, highest, "curvature")
        cramped = ~(scale.risk.isfinite() & scale.resolved)
        if highest > 2 and cramped[:-1].any():
            scale = climb(probes, 2, "curvature").where(cramped, scale)
        sizes, degrees, thin = scale.sizes, scale.degree, scale.resolved
    else:
        degree = highest if k > 1.5 * coefficient_count(dim, highest) else 2
        sizes, degrees = (torch.full_like(sites.bounds[1:], value) for value in (k, degree))
        thin = degrees > 0

    def fit_at(chosen: Tensor) -> Fit:
        anchors, noisiness = sites.subset(chosen), surveyed.noisiness[chosen]
        if k is None:
            return fit_at_scale(surveyed, scale, anchors, noisiness, fields, shared=False)
        return fitter.exact(anchors, k, degree, fields) | {"size": sizes[anchors.ids]}

    chosen = surveyed.positions[fitter.anchors(sizes[:-1])]
    fit, anchors = fit_at(chosen), sites.subset(chosen)
    # A narrow peak of curvature can fall between the anchors, so look again around the highest.
    with torch.no_grad():
        bending = bending_bound(fit, fit["misfit"], degrees[anchors.ids], sites.backend)
    near = nearest(fitter.sites, _AROUND, anchors.subset(segments.top(anchors, bending, _PEAKS)))
    added = surveyed.positions[near[near >= 0].unique()]
    added = added[~torch.isin(added, chosen)]
    if len(added):
        chosen, order = torch.cat([chosen, added]).sort()
        fit = {name: torch.cat([fit[name], part])[order] for name, part in fit_at(added).items()}
    return chosen, fit, degrees, thin
