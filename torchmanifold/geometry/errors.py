"""The expected errors of a fit: noise from its residuals, and bias from a wider fit."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchmanifold._math import matmul, safe_divide
from torchmanifold.fit import Fit
from torchmanifold.geometry.curvature import in_basis
from torchmanifold.geometry.patches import noise_variance
from torchmanifold.geometry.plan import Plan
from torchmanifold.search import Sites

ERROR_FIELDS = ("frames", "form", "radius", "misfit", "tilt_gain", "form_gain", "eigenvalues")


class SquaredErrors(NamedTuple):
    tangents: Tensor
    curvature: Tensor


def squared_errors(
    fit: Fit, wider: Fit, growth: float, degree: int, noise: Tensor
) -> SquaredErrors:
    """For each point, given a second fit with ``growth`` times the radius and the noise variance.

    Bias grows as a power of the radius, so it follows from the part of the difference between the
    two fits that noise does not explain.
    """
    ambient, dim = fit["frames"].shape[1:]
    order = 2.0 if degree < 4 else 3.5  # in the limit 4, but wide patches fall short of it
    # The closer the two sizes, the more of their noise is the same, and cancels.
    unshared = min(1.0, 2.2 * (growth - 1))
    leverage = wider["valid"] / (growth**order - 1) ** 2

    def total(gap: Tensor, gain: str, power: int) -> Tensor:
        own, other = (
            (ambient - dim) * noise * safe_divide(f[gain], f["radius"] ** power)
            for f in (fit, wider)
        )
        return own + leverage * (gap - unshared * (own - other).clamp_min(0)).clamp_min(0)

    curvature = total(_form_gap(fit, wider), "form_gain", 4)
    # Noise also moves a point along the manifold, to where the tangents differ.
    bend2 = torch.minimum(*(f["form"].square().sum((1, 2, 3)) for f in (fit, wider)))
    # The rim of a ball cuts the noise of a curved patch unevenly, which bends it further.
    curvature = curvature + (2 * degree**2 * fit["misfit"]) ** 2 * bend2
    return SquaredErrors(total(_tangent_gap(fit, wider), "tilt_gain", 2) + noise * bend2, curvature)


def widened(k: int, dim: int) -> int:
    """The size of the patch that a finished one is checked against."""
    return round(k * 2 ** min(dim / 2, 1))


def final_errors(sites: Sites, fit: Fit, plan: Plan) -> SquaredErrors:
    """The same for a finished fit, at the cost of a wider one."""
    dim = plan.fitter.dim

    def compare(queries: Sites, own: Fit, k: int, degree: int) -> Fit:
        wider_k = widened(k, dim)
        wider = plan.fitter.shared(queries, wider_k, degree, ERROR_FIELDS)
        growth = (wider_k / k) ** (1 / dim)
        return squared_errors(own, wider, growth, degree, noise_variance(own))._asdict()

    blank = dict.fromkeys(SquaredErrors._fields, 0 * fit["misfit"])
    found = plan.redo(sites, fit | blank, fit["valid"], compare)
    return SquaredErrors._make(found[name] for name in blank)


def _tangent_gap(a: Fit, b: Fit) -> Tensor:
    across = a["frames"] - matmul(b["frames"], matmul(b["frames"].mT, a["frames"]))
    return across.square().sum((1, 2))


def _form_gap(a: Fit, b: Fit) -> Tensor:
    turn = matmul(a["frames"].mT, b["frames"])
    turn = 1.5 * turn - 0.5 * matmul(turn, matmul(turn.mT, turn))  # a step to the nearest rotation
    return (in_basis(a["form"], turn) - b["form"]).square().sum((1, 2, 3))
