"""The largest curvature of a patch, less what noise could explain."""

import torch
from torch import Tensor

from torchmanifold._math import matmul, safe_divide
from torchmanifold.fit import Fit, symmetric_pairs
from torchmanifold.geometry.curvature import evaluate, following_maximum, steepest_direction
from torchmanifold.search import lower_bound

MARGIN = 3.0  # standard errors: the largest of many noisy curvatures is otherwise far too high


def bending_fields(ambient: int, dim: int) -> tuple[str, ...]:
    return ("frames", "form", "radius", "form_covariance", *["normal"] * (ambient == dim + 1))


def bending_bound(
    fit: Fit, relative_variance: Tensor | float, degrees: Tensor | int, backend: str
) -> Tensor:
    """A lower confidence bound, given the noise variance over the squared radius."""
    ambient, dim = fit["frames"].shape[1:]
    form = fit["form"] * fit["radius"][:, None, None, None]
    u = steepest_direction(form, fit.get("normal"), backend)
    if form.requires_grad:
        u = following_maximum(form, u)  # the margin depends on the direction too
    products = torch.stack([(2 - (a == b)) * u[:, a] * u[:, b] for a, b in symmetric_pairs(dim)], 1)
    gain = matmul(products[:, None], matmul(fit["form_covariance"], products[..., None]))[:, 0, 0]
    squared = evaluate(form, u, u).square().sum(1)
    bend = lower_bound(squared, relative_variance * gain, ambient - dim, MARGIN).clamp_min(0)
    overshoot = (degrees == 2) * (dim + 2) / (2 * dim + 16) * bend.square()
    return safe_divide(bend / (1 + overshoot), fit["radius"])
