"""A few numbers that describe a cloud, and show when a regularizer is being cheated."""

import contextlib
import math

import torch
from torch import Tensor

from torchmanifold.geometry.checks import fixed_scale
from torchmanifold.geometry.dimension import estimate_dimension
from torchmanifold.geometry.estimate import estimate_geometry
from torchmanifold.geometry.reach import estimate_reach
from torchmanifold.search import knn

DIAGNOSTICS = (
    "scale",
    "effective_rank",
    "spacing",
    "dimension",
    "curvature",
    "undersampling",
    "reach",
    "reach_resolved",
)


@torch.no_grad()
def diagnose(points: Tensor, dim: int | None) -> tuple[dict[str, float], Tensor]:
    """The numbers for ``(N, D)`` points, NaN where undefined, and each point's curvature."""
    found = dict.fromkeys(DIAGNOSTICS, math.nan)
    curvatures = points.new_full(points.shape[:1], torch.nan)
    if len(points) < 2 or not points.isfinite().all():
        return found, curvatures
    centred = points.double() - points.double().mean(0)
    found["scale"] = scale = centred.square().sum(1).mean().sqrt().item()
    if not scale:
        return found | {"effective_rank": 0.0, "spacing": 0.0}, curvatures
    unit, spreads = centred / scale, torch.linalg.svdvals(centred)
    found["effective_rank"] = torch.special.entr(spreads / spreads.sum()).sum().exp().item()
    found["spacing"] = knn(unit, 2).distances[:, 1].median().item()

    # An embedding need not be a manifold, and watching it must not stop the training.
    with contextlib.suppress(ValueError):
        found["dimension"] = float(estimate_dimension(points))
        dim = int(found["dimension"]) if dim is None else dim
        curvatures = estimate_geometry(points, dim).max_curvature
        found["curvature"] = curvatures.nanmedian().item()
        radii = knn(points, fixed_scale(dim, None, None)[0]).distances[:, -1]
        found["undersampling"] = (radii * curvatures).nanmedian().item()
        reach = estimate_reach(points, dim)
        found["reach"], found["reach_resolved"] = reach.value.item(), float(reach.resolved)
    return found, curvatures
