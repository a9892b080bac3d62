"""The intrinsic dimension: the smallest at which a quadric leaves only a thin residual."""

import math

import torch
from torch import Tensor

from torchmanifold._cloud import Array, Cloud, full_precision, pack
from torchmanifold._math import chunks, squared_norms
from torchmanifold.fit import coefficient_count, design_matrix, eigh
from torchmanifold.geometry import segments
from torchmanifold.geometry.checks import check_dim, check_shape
from torchmanifold.search import Sites, arrange, nearest

MAX_DIMENSION = 16
_SIZES = (12, 24, 48, 96, 192, 384, 768)
_THIN = 0.5
_LOCALLY_THIN = 0.4  # a few probes agree by chance more often than a cloud's
_PANEL = 15  # probes
_WOVEN = 0.1
_SMALL = 16  # neighbourhoods in a cloud: a spiral of a few turns stays a curve
_COMPONENTS = 48  # principal components kept from each neighbourhood


def estimate_dimension(
    points: Array, *, pointwise: bool = False, mask: Array | None = None, batch: Array | None = None
) -> Tensor:
    """The intrinsic dimension of each cloud, or 0 where it is no manifold at any scale.

    Args:
        points: ``(..., N, D)``, or ``(N, D)`` with ``batch``.
        pointwise: Give ``(..., N)`` dimensions, for data with pieces of several.
        mask: ``(..., N)``, true for real points.
        batch: ``(N,)`` cloud of each point.

    Examples:
        >>> tm.estimate_dimension(tm.datasets.torus(2000).lift(20).points)
        tensor(2)
        >>> both = torch.cat([tm.datasets.trefoil(900).points, tm.datasets.sphere(900).points + 9])
        >>> tm.estimate_dimension(both, pointwise=True).view(2, 900).mode().values
        tensor([1, 2])
    """
    cloud = pack(points, mask, batch)
    check_shape(cloud)
    with full_precision(cloud.points.device):
        arranged = arrange(cloud)
        if pointwise:
            return cloud.per_row(_local_dimensions(arranged.sites)[arranged.of_row])
        return cloud.per_cloud(_dimensions(arranged.sites))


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
    """The first dimension that is thin, from the smallest neighbourhoods up."""
    found = torch.zeros_like(sites.sizes)
    order = segments.shuffled(sites)
    for k in _SIZES:
        unknown = (found == 0) & (sites.sizes >= 2 * k)
        # Scan lines are curves, until a neighbourhood that is still small holds several of them.
        woven = (found == 1) & (sites.sizes >= _SMALL * k) & (sites.points.shape[1] > 2)
        if not (unknown | woven).any():
            break
        counts = (unknown * min(200, 9600 // k)).clamp_min(25 * (unknown | woven))
        probes = sites.subset(segments.sample(sites, counts, order))
        measures = _measure(sites, probes, k)
        everywhere = torch.ones_like(probes.ids, dtype=torch.bool)
        growth, *ratios = (segments.median(probes, x, everywhere)[:-1] for x in measures.T)
        found = _first_below(torch.stack(ratios, 1), _THIN).where(unknown, found)
        if len(ratios) > 1:
            found[woven & (ratios[0] > _THIN) & (ratios[1] < _WOVEN) & (growth > 1.7)] = 2
    return found


@torch.no_grad()
def _local_dimensions(sites: Sites) -> Tensor:
    """The same with medians over nearby probes, and not over the cloud."""
    found = torch.zeros_like(sites.ids)
    for k in _SIZES:
        unknown = (found == 0) & (sites.bounds.diff()[sites.ids] >= 2 * k)
        if not unknown.any():
            break
        asking = sites.subset(unknown)
        probes = asking.subset(segments.sample(asking, (2 * asking.sizes // k).clamp_min(_PANEL)))
        ratios, panels = _measure(sites, probes, k)[:, 1:], nearest(probes, _PANEL)
        medians = torch.stack([segments.around(column, panels) for column in ratios.T], 1)
        found[unknown] = _first_below(medians, _LOCALLY_THIN)[nearest(probes, 1, asking)[:, 0]]
    return found


def _first_below(ratios: Tensor, limit: float) -> Tensor:
    thin = ratios < limit
    return (thin.long().argmax(1) + 1) * thin.any(1)


def _measure(sites: Sites, probes: Sites, k: int) -> Tensor:
    """For each probe, the power of the radius by which its neighbours grow, then thicknesses."""
    index, parts = nearest(sites, k, probes), []
    for rows in chunks(index, k * max(sites.points.shape[1], _COMPONENTS)):
        offsets = sites.points[index[rows]].double() - probes.points[rows, None]
        squared = squared_norms(offsets)
        growth = 2 * math.log(2) / (squared.amax(1) / squared.median(1).values).log()
        parts.append(torch.cat([growth[:, None], _thicknesses(offsets, sites.backend)], 1))
    return torch.cat(parts)


def _thicknesses(neighbourhoods: Tensor, backend: str) -> Tensor:
    """For d = 1, 2, ...: the widest residual of a quadric, over the spread of the d-th axis."""
    k, ambient = neighbourhoods.shape[1:]
    centred = neighbourhoods - neighbourhoods.mean(1, keepdim=True)
    centred = (centred / centred.abs().amax((1, 2), keepdim=True)).nan_to_num(0)
    if ambient <= k:
        scores = centred @ eigh(centred.mT @ centred, backend)[1][..., :_COMPONENTS]
    else:
        variances, vectors = eigh(centred @ centred.mT, backend)
        scores = (vectors * variances.clamp_min(0).sqrt()[:, None])[..., :_COMPONENTS]
    ratios = []
    for dim in range(1, min(ambient, MAX_DIMENSION + 1)):
        coefficients = coefficient_count(dim, 2)
        if 2 * coefficients > k:
            break
        along, heights = scores[..., :dim], scores[..., dim:]
        basis = torch.linalg.qr(design_matrix(along, 2))[0]
        residuals = heights - basis @ (basis.mT @ heights)
        widest = eigh(residuals.mT @ residuals, backend)[0][:, 0] * k / (k - coefficients)
        ratios.append((widest.clamp_min(0) / along[..., -1].square().sum(1)).sqrt())
    return torch.stack(ratios, 1).nan_to_num(torch.inf)
