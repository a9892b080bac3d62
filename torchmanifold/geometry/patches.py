"""Search and fit together, at one neighbourhood size or at a size for each point."""

import torch
from torch import Tensor

from torchmanifold.fit import Fit, fit_patches
from torchmanifold.search import Sites, nearest

_MOST_INDICES = 2**28  # neighbour indices held at once: 1 GB


def fit_at(
    sites: Sites, queries: Sites, dim: int, k: int, degree: int, fields: tuple[str, ...]
) -> Fit:
    """Patches through the ``k`` sites nearest each query."""
    step = _MOST_INDICES // k
    if len(queries) > step:
        pieces = torch.arange(len(queries), device=queries.ids.device).split(step)
        fits = [fit_at(sites, queries.subset(piece), dim, k, degree, fields) for piece in pieces]
        return {name: torch.cat([fit[name] for fit in fits]) for name in fits[0]}
    index = nearest(sites, k, queries)
    return fit_patches(
        sites.points,
        index,
        queries.points,
        dim=dim,
        degree=degree,
        fields=fields,
        backend=sites.backend,
    )


def noise_variance(fit: Fit) -> Tensor:
    """The variance of the residuals along one normal direction."""
    return fit["misfit"] * fit["radius"].square()


def rounding_variance(points: Tensor) -> Tensor:
    """Rounding is noise too: at least the variance that it adds to a height at each point."""
    return (torch.finfo(points.dtype).eps / 2 * points).square().sum(1)
