"""What the estimators refuse, and why."""

import torch
from torch import Tensor

from torchmanifold._cloud import Cloud, as_integer
from torchmanifold.fit import ROUNDING_MARGIN, coefficient_count
from torchmanifold.geometry import segments
from torchmanifold.search import Sites, check_k, nearest

MAX_COEFFICIENTS = 2048
_TOLERATED_SHARE = 0.05  # of a cloud's points, lost to rounding


def check_shape(cloud: Cloud) -> None:
    if cloud.ambient < 2:
        raise ValueError("points need at least 2 coordinates. Pass them as (..., N, D).")
    if 0 < cloud.longest <= 4 and cloud.ambient > 2 * cloud.longest:
        raise ValueError(
            f"points has {cloud.longest} rows of {cloud.ambient} coordinates, which looks "
            "transposed. Put each point in a row: pass points.mT."
        )


def check_dim(dim: int, ambient: int | None = None) -> int:
    dim = as_integer(dim, "dim", least=1)
    if ambient is not None and dim >= ambient:
        raise ValueError(
            f"dim is the manifold's own dimension, and must be below the {ambient} coordinates of "
            f"the points, got {dim}. Pass 1 for a curve and 2 for a surface."
        )
    return dim


def check_degree(dim: int, degree: int) -> int:
    degree = as_integer(degree, "degree", least=1)
    if degree > MAX_COEFFICIENTS or coefficient_count(dim, degree) > MAX_COEFFICIENTS:
        raise ValueError(
            f"A polynomial of degree {degree} in dim={dim} variables has more coefficients than "
            f"the limit of {MAX_COEFFICIENTS}. Lower degree or dim."
        )
    return degree


def check_curved(curved: bool) -> None:
    if not curved:
        raise ValueError("degree=1 fits planes, which have no curvature. Pass degree >= 2.")


def fixed_scale(dim: int, k: int | None, degree: int | None) -> tuple[int, int]:
    """Check a neighbourhood size and a degree, or fill in defaults that ignore the data."""
    degree = check_degree(dim, 2 if degree is None else degree)
    coefficients = coefficient_count(dim, degree)
    k = max(10, 4 * coefficients) if k is None else check_k(k)
    if k <= coefficients:
        raise ValueError(
            f"k={k} is too small: a patch of degree {degree} with dim={dim} has {coefficients} "
            f"coefficients, and the farthest neighbour has no weight. Pass k >= {coefficients + 1} "
            f"({4 * coefficients} is a good start), or a lower degree."
        )
    return k, degree


def check_resolution(sites: Sites, tried: Sites, valid: Tensor, k: int) -> None:
    """Raise if fits failed because the dtype could not hold the detail of the coordinates."""
    if valid.all():
        return
    failed = tried.subset(~valid & (tried.ids < tried.count))
    suspect = failed.sizes > _TOLERATED_SHARE * tried.sizes
    if not suspect.any():
        return
    probes = failed.subset(segments.sample(failed, 32 * suspect))
    index = nearest(sites, k, probes)
    own = probes.points.detach().double()
    radii = (sites.points.detach()[index] - own[:, None]).norm(dim=2).where(index >= 0, 0).amax(1)
    limits = torch.finfo(sites.points.dtype)
    steps = limits.eps * own.norm(dim=1)
    # A healthy neighbourhood spreads over about a third of its radius.
    rounded = (radii > 0) & (ROUNDING_MARGIN * steps > radii / 5)
    if (segments.mean(probes, rounded.double(), radii > 0) > 0.5).any():
        raise ValueError(
            f"{sites.points.dtype} has lost the detail of these points: their coordinates are "
            f"rounded to about {steps[rounded].median():.2g}, and a neighbourhood has a radius of "
            f"{radii[rounded].median():.2g}. Load them as float64, or subtract their mean before "
            "converting them."
        )
    vanished = (index >= 0).sum(1) < sites.bounds.diff()[probes.ids].clamp_max(k)
    vanished |= (radii > 0) & (radii**3 < limits.tiny / limits.eps)
    if (segments.mean(probes, vanished.double(), radii >= 0) > 0.5).any():
        raise ValueError(
            f"The squared distances between these points do not fit {sites.points.dtype}. "
            "Rescale them, or pass float64."
        )
