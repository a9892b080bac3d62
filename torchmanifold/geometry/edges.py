"""Beside a sharp edge, a neighbour's patch lies on one face where a point's own straddles two."""

import torch
from torch import Tensor

from torchmanifold._math import chunks, squared_norms
from torchmanifold.fit import Fit
from torchmanifold.geometry.patches import Fitter, noise_variance, overwritten, shakiness
from torchmanifold.search import Sites, nearest

_CANDIDATES = 24
_SPARSER = 3  # than the anchors of a shared fit, so that the candidates reach past the edge
_CREASED = 0.005  # residuals in patch radii: smooth bends leave less
_UNSTEADY = 50.0  # shakiness: a patch along one scan line fits perfectly
_GAIN = 1.4
_STANDOFF = 0.2  # the weight of the reading point's own residual
_RIM = 1.5  # a patch says less about its rim than about its centre


def sidestep(fitter: Fitter, queries: Sites, fit: Fit, rough: Tensor, k: int, degree: int) -> Fit:
    """Give the ``rough`` queries a patch from nearby, where it fits much better than their own."""
    rough = rough & (fit["misfit"] > _CREASED**2)
    if not rough.any():
        return fit | {"aside": rough}
    lenders, costs = _best_lenders(fitter, queries.subset(rough), k, degree)
    better = _GAIN * costs < _cost(noise_variance(fit), fit["offset"])[rough]
    moved = rough.masked_scatter(rough, better)
    fields = tuple(name for name in fit if name != "valid")
    lent = fitter.borrowed(lenders[better], queries.subset(moved), k, degree, fields)
    return overwritten(fit, moved, lent) | {"aside": moved}


@torch.no_grad()
def _best_lenders(fitter: Fitter, queries: Sites, k: int, degree: int) -> tuple[Tensor, Tensor]:
    anchors = fitter.anchors(_SPARSER * k)
    index = nearest(fitter.sites.subset(anchors), _CANDIDATES, queries)
    needed, index = index.where(index >= 0, index[:, :1]).unique(return_inverse=True)
    anchors = anchors[needed]
    centres = fitter.sites.subset(anchors)
    lent = fitter.exact(centres, k, degree, ("polynomial", "misfit", "radius", "tilt_gain"))
    steady = shakiness(lent, fitter.dim, k, degree) < _UNSTEADY
    variance = noise_variance(lent).where(steady, torch.inf)
    best = []
    for rows in chunks(index, _CANDIDATES * queries.points.shape[1]):
        near = index[rows].flatten()
        points = queries.points[rows].repeat_interleave(_CANDIDATES, 0)
        read = fitter.read(lent["polynomial"], near, points, degree, ("offset",))
        rim = squared_norms(points - centres.points[near]) / lent["radius"][near].square()
        costs = _cost(variance[near], read["offset"]) * (_RIM * rim).exp()
        best.append(costs.where(read["valid"], torch.inf).view(-1, _CANDIDATES).min(1))
    costs, places = (torch.cat(parts) for parts in zip(*best, strict=True))
    return anchors[index.gather(1, places[:, None])[:, 0]], costs


def _cost(variance: Tensor, offsets: Tensor) -> Tensor:
    """How badly a patch fits its neighbours and the point that reads it."""
    return variance + _STANDOFF * squared_norms(offsets)
