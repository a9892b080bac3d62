"""A smooth, scale-equivariant stand-in for the reach, to train with."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from torchmanifold._cloud import Array, full_precision, pack
from torchmanifold._math import safe_divide, safe_sqrt
from torchmanifold.fit import Fit
from torchmanifold.geometry import segments
from torchmanifold.geometry.checks import check_dim, check_shape, fixed_scale
from torchmanifold.geometry.curvature import max_curvature
from torchmanifold.geometry.patches import Fitter
from torchmanifold.search import PairTest, Sites, arrange, partners, split_chords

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
    r"""A differentiable soft minimum of the local reach, one for each cloud, in the points' units.

    With :math:`\kappa_i` the larger of the curvature and the best Federer ratio at a point, and
    :math:`m_i` its share of the volume, this is :math:`(\sum_i m_i \kappa_i^{1/t})^{-t}`.
    It is NaN for a cloud with no valid point. It never waits for the GPU.

    Args:
        points: ``(..., N, D)``, or ``(N, D)`` with ``batch``.
        dim: The manifold's dimension.
        k: Points in a neighbourhood. By default 12 for curves, 24 for surfaces, and in general
            four for each coefficient of a quadric.
        temperature: t. Towards 0 the tightest spot decides; at 1 the mean curvature does.
        roughness: How much the fit's residuals count as curvature. Without it, an optimiser can
            hide zigzags in them. With it, noise lowers the value: see :func:`estimate_reach`.
        mask: ``(..., N)``, true for real points.
        batch: ``(N,)`` cloud of each point.
        batch_size: The number of clouds in ``batch``, which saves reading it off the GPU.

    Example:
        >>> ball = tm.datasets.sphere(8000, radius=2.0).points.requires_grad_()
        >>> reach = tm.soft_reach(ball, 2)
        >>> reach.backward()
        >>> round(reach.item(), 1), ball.grad.shape
        (2.0, torch.Size([8000, 3]))
    """
    cloud = pack(points, mask, batch, batch_size)
    check_shape(cloud)
    dim = check_dim(dim, cloud.ambient)
    k, degree = fixed_scale(dim, k, None)
    check_softness(temperature, roughness)
    with full_precision(cloud.points.device):
        sites = arrange(cloud).sites
        fields: tuple[str, ...] = ("frames", "form", "offset", "radius", "misfit")
        fields += ("normal",) if cloud.ambient == dim + 1 else ()
        fit = Fitter(sites, dim).exact(sites, k, degree, fields)
        mass = _masses(sites, fit, dim)
        centre = segments.total(sites, mass[:, None] * sites.points)
        arms = (sites.points - segments.spread(sites, centre)).where(fit["valid"][:, None], 0)
        size2 = segments.total(sites, mass * arms.square().sum(1))
        size = size2.where(size2 > 0, 1).sqrt()

        # Curvatures are squared in units of the cloud's size, where they cannot overflow.
        unit = segments.spread(sites, size)
        bend2 = torch.maximum(
            (unit * max_curvature(fit["form"], fit.get("normal"), sites.backend)).square(),
            _pair_curvature2(sites, fit, arms + fit["offset"], unit),
        )
        rough2 = (cloud.ambient - dim) * fit["misfit"] * safe_divide(unit, fit["radius"]).square()
        bend2 = bend2 + (roughness * (k - 1) ** (2 / dim)) ** 2 * rough2 + _FLAT
        bend2 = bend2.where(mass > 0, _FLAT)

        peak = segments.largest(sites, bend2).clamp_min(_FLAT)
        shares = (bend2 / segments.spread(sites, peak)) ** (0.5 / temperature)
        average = segments.total(sites, mass * shares)
        reach = size * peak.rsqrt() * average.where(size2 > 0, 1) ** -temperature
        return cloud.per_cloud(reach.where(size2 > 0, torch.nan)[:-1])


def check_softness(temperature: float, roughness: float) -> None:
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be positive, got {temperature}. Try 0.125.")
    if not 0 <= roughness < math.inf:
        raise ValueError(f"roughness must be 0 or more, got {roughness}. Try 0.3.")


@torch.no_grad()
def _masses(sites: Sites, fit: Fit, dim: int) -> Tensor:
    """Each point's share of its cloud's volume, so that uneven sampling does not matter.

    An optimiser that sees the masses' gradient thins the tight spots instead of opening them.
    Rounded to steps of 10%, they have none, and the gradient that remains is exact.
    """
    valid, logs = fit["valid"], dim * fit["radius"].log()
    logs = logs - segments.spread(sites, segments.mean(sites, logs, valid))
    steps = (logs.clamp_max(math.log(_HEAVIEST)) / _MASS_STEP).round()
    mass = (steps * _MASS_STEP).exp().where(valid, 0)
    return safe_divide(mass, segments.spread(sites, segments.total(sites, mass)))


def _pair_curvature2(sites: Sites, fit: Fit, feet: Tensor, unit: Tensor) -> Tensor:
    test = PairTest(fit["frames"], fit.get("normal"), fit["radius"])
    partner = partners(replace(sites, points=feet), test, fit["valid"], opening=1.0)
    chords = (feet.index_select(0, partner.clamp_min(0)) - feet).where(partner[:, None] >= 0, 0)
    squared, across = split_chords(chords / unit[:, None], fit["frames"])
    length = safe_sqrt(squared)
    return safe_divide(safe_divide(2 * safe_sqrt(across), length), length).square()
