"""The intrinsic dimension: the smallest at which a quadric leaves only a thin residual."""

import torch
from torch import Tensor

from torchmanifold._cloud import Array, Cloud, full_precision, pack
from torchmanifold.fit import coefficient_count, symmetric_pairs
from torchmanifold.geometry import segments
from torchmanifold.geometry.checks import check_dim, check_shape
from torchmanifold.search import Sites, arrange, nearest

MAX_DIMENSION = 16
_SIZES = (12, 24, 48, 96, 192, 384, 768)
_THIN = 0.5
_COMPONENTS = 48  # principal components kept from each neighbourhood


def estimate_dimension(
    points: Array, *, mask: Array | None = None, batch: Array | None = None
) -> Tensor:
    """The intrinsic dimension of each cloud, or 0 where it is no manifold at any scale.

    Example:
        >>> tm.estimate_dimension(tm.datasets.torus(2000).lift(20).points)
        tensor(2)
    """
    cloud = pack(points, mask, batch)
    check_shape(cloud)
    with full_precision(cloud.points.device):
        return cloud.per_cloud(_dimensions(arrange(cloud).sites))


def find_dim(points: Tensor) -> int:
    """The dimension that the estimators would choose."""
    cloud = pack(points)
    return resolve_dim(cloud, arrange(cloud).sites, None)


def resolve_dim(cloud: Cloud, sites: Sites, dim: int | None) -> int:
    """Check ``dim``, or find the one that all clouds share."""
    check_shape(cloud)
    if dim is not None:
        return check_dim(dim, cloud.ambient)
    found = _dimensions(sites)[sites.sizes >= 2 * _SIZES[0]].unique().tolist()
    if not found and sites.sizes.le(2).all():
        return cloud.ambient - 1  # no point has any geometry, so only the shapes depend on it
    if not found or 0 in found:
        raise ValueError(
            "Could not find dim: the points are too few, or no manifold at any scale. "
            "Pass it: dim=1 for a curve, dim=2 for a surface."
        )
    if len(found) > 1:
        raise ValueError(f"The clouds have dimensions {found}. Pass dim, or estimate them apart.")
    return found[0]


@torch.no_grad()
def _dimensions(sites: Sites) -> Tensor:
    found = torch.zeros_like(sites.sizes)
    for k in _SIZES:
        open_clouds = (found == 0) & (sites.sizes >= 2 * k)
        if not open_clouds.any():
            break
        probes = sites.subset(segments.sample(sites, open_clouds * max(25, min(200, 9600 // k))))
        index, everywhere = nearest(sites, k, probes), torch.ones_like(probes.ids, dtype=torch.bool)
        parts = [_thicknesses(sites.points[rows].double()) for rows in index.split(200)]
        for dim, thickness in enumerate(torch.cat(parts).T, 1):
            thin = segments.median(probes, thickness, everywhere)[:-1] < _THIN
            found[open_clouds & thin & (found == 0)] = dim
    return found


def _thicknesses(neighbourhoods: Tensor) -> Tensor:
    """For d = 1, 2, ...: the widest residual of a quadric, over the spread of the d-th axis."""
    k, ambient = neighbourhoods.shape[1:]
    centred = neighbourhoods - neighbourhoods.mean(1, keepdim=True)
    centred = (centred / centred.abs().amax((1, 2), keepdim=True)).nan_to_num(0)
    if ambient <= k:
        scores = centred @ torch.linalg.eigh(centred.mT @ centred)[1].flip(2)[..., :_COMPONENTS]
    else:
        variances, vectors = torch.linalg.eigh(centred @ centred.mT)
        scores = (vectors * variances.clamp_min(0).sqrt()[:, None]).flip(2)[..., :_COMPONENTS]
    ratios = []
    for dim in range(1, min(ambient, MAX_DIMENSION + 1)):
        coefficients = coefficient_count(dim, 2)
        if 2 * coefficients > k:
            break
        along, heights = scores[..., :dim], scores[..., dim:]
        a, b = map(list, zip(*symmetric_pairs(dim), strict=True))
        design = torch.cat(
            [torch.ones_like(along[..., :1]), along, along[..., a] * along[..., b]], 2
        )
        basis = torch.linalg.qr(design)[0]
        residuals = heights - basis @ (basis.mT @ heights)
        widest = torch.linalg.eigvalsh(residuals.mT @ residuals)[:, -1] * k / (k - coefficients)
        ratios.append((widest.clamp_min(0) / along[..., -1].square().sum(1)).sqrt())
    return torch.stack(ratios, 1).nan_to_num(torch.inf)
