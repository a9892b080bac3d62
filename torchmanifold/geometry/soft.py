"""A smooth, scale-equivariant stand-in for the reach, to train with."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from torchmanifold._cloud import Array
from torchmanifold._math import safe_divide, safe_sqrt
from torchmanifold.geometry import segments
from torchmanifold.geometry.curvature import max_curvature
from torchmanifold.geometry.local import CURVED_FIELDS, Neighbourhoods, Patches, as_patches
from torchmanifold.search import PairTest, partners, partners_among, split_chords

_FLAT = 1e-6  # the squared curvature of a flat cloud of unit size: its soft reach is 1000
_MASS_STEP = 0.1  # in log mass
_HEAVIEST = 100  # times the typical mass: a far outlier must not outweigh the cloud


def soft_reach(
    points: Array,
    dim: int,
    *,
    k: int | None = None,
    temperature: float = 0.125,
    roughness: float = 0.3,
    mask: Array | None = None,
    batch: Array | None = None,
    batch_size: int | None = None,
) -> Tensor:
    """A differentiable soft minimum of the local reach, one for each cloud, in the points' units.

    With c the larger of the curvature and the best Federer ratio at a point, and m its share of
    the volume, this is ``sum(m * c ** (1 / t)) ** -t``.
    It is NaN for a cloud with no valid point. It never waits for the GPU.

    Args:
        points: ``(..., N, D)``, or ``(N, D)`` with ``batch``.
        dim: The manifold's dimension.
        k: Points in a neighbourhood. By default 12 for curves, 24 for surfaces, and in general
            four for each coefficient of a quadric.
        temperature: t. Towards 0 the tightest spot decides; at 1 the mean curvature does.
        roughness: How much the fit's residuals count as curvature. Without it, an optimiser can
            hide zigzags in them. With it, noise lowers the value: see ``estimate_reach``.
        mask: ``(..., N)``, true for real points.
        batch: ``(N,)`` cloud of each point.
        batch_size: The number of clouds in ``batch``, which saves reading it off the GPU.

    Examples:
        >>> ball = tm.datasets.sphere(8000, radius=2.0).points.requires_grad_()
        >>> reach = tm.soft_reach(ball, 2)
        >>> reach.backward()
        >>> round(reach.item(), 1), ball.grad.shape
        (2.0, torch.Size([8000, 3]))
    """
    check_softness(temperature, roughness)
    options: Neighbourhoods = {"k": k, "mask": mask, "batch": batch, "batch_size": batch_size}
    patches = as_patches(points, dim, CURVED_FIELDS, options)
    relative, size = relative_soft_reach(patches, None, temperature, roughness**2)
    return patches.cloud.per_cloud(relative * size)


def relative_soft_reach(
    patches: Patches, weights: Tensor | None, temperature: float, roughness2: Tensor | float
) -> tuple[Tensor, Tensor]:
    """Each cloud's soft reach over its size, and that size. ``weights`` are for the sites."""
    sites, mass = patches.sites, _masses(patches, weights)
    if patches.reference is None:
        size, found = segments.size(sites, mass)
    else:
        size, found = patches.sizes(), segments.total(sites, mass) > 0
    # Curvatures are squared in units of the cloud's size, where they cannot overflow.
    bend2 = squared_tightness(patches, segments.spread(sites, size), roughness2)
    bend2 = (bend2 + _FLAT).where(mass > 0, _FLAT)
    peak = segments.largest(sites, bend2).clamp_min(_FLAT)
    shares = (bend2 / segments.spread(sites, peak)) ** (0.5 / temperature)
    average = segments.total(sites, mass * shares)
    reach = peak.rsqrt() * average.where(found, 1) ** -temperature
    return reach.where(found, torch.nan)[:-1], size[:-1]


def squared_tightness(patches: Patches, unit: Tensor, roughness2: Tensor | float) -> Tensor:
    """``(unit / reach)^2`` at each site, from its curvature, its partner and its residuals."""
    fit = patches.fit
    bend = unit * max_curvature(fit["form"], fit.get("normal"), patches.sites.backend)
    rough = squared_roughness(patches, unit, roughness2)
    return torch.maximum(bend.square(), _pair_curvature2(patches, unit)) + rough


def squared_roughness(patches: Patches, unit: Tensor, roughness2: Tensor | float) -> Tensor:
    """The squared curvature of a zigzag from point to point that would leave these residuals."""
    fit, dim = patches.fit, patches.dim
    residual2 = (patches.cloud.ambient - dim) * fit["misfit"]
    gain = roughness2 * (patches.k - 1) ** (4 / dim)
    return gain * residual2 * safe_divide(unit, fit["radius"]).square()


def check_softness(temperature: float, roughness: float) -> None:
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be positive, got {temperature}. Try 0.125.")
    if not 0 <= roughness < math.inf:
        raise ValueError(f"roughness must be 0 or more, got {roughness}. Try 0.3.")


@torch.no_grad()
def _masses(patches: Patches, weights: Tensor | None) -> Tensor:
    """Each point's share of its cloud's volume, so that uneven sampling does not matter.

    An optimiser that sees the masses' gradient thins the tight spots instead of opening them.
    Rounded to steps of 10%, they have none, and the gradient that remains is exact.
    """
    sites, valid = patches.sites, patches.fit["valid"]
    logs = patches.dim * patches.fit["radius"].log()
    logs = logs - segments.spread(sites, segments.mean(sites, logs, valid))
    steps = (logs.clamp_max(math.log(_HEAVIEST)) / _MASS_STEP).round()
    mass = (steps * _MASS_STEP).exp().where(valid, 0)
    mass = mass if weights is None else mass * weights
    return safe_divide(mass, segments.spread(sites, segments.total(sites, mass)))


def _pair_curvature2(patches: Patches, unit: Tensor) -> Tensor:
    sites, fit = patches.sites, patches.fit
    test = PairTest(fit["frames"], fit.get("normal"), fit["radius"])
    feet = replace(sites, points=sites.points + fit["offset"])
    if patches.reference is None:
        partner = partners(feet, test, fit["valid"], opening=1.0)
        other = partner.clamp_min(0)
        # Differences first: far from the origin, the feet themselves are rounded.
        chords = sites.points.index_select(0, other) - sites.points
        chords = chords + fit["offset"].index_select(0, other) - fit["offset"]
    else:
        partner = partners_among(patches.reference, feet, test, fit["valid"])
        chords = (
            torch.cat([patches.reference.points, feet.points])[partner]
            - sites.points
            - fit["offset"]
        )
    chords = chords.where(partner[:, None] >= 0, 0)
    squared, across = split_chords(chords / unit[:, None], fit["frames"])
    length = safe_sqrt(squared)
    return safe_divide(safe_divide(2 * safe_sqrt(across), length), length).square()
