"""Losses on the shape of a cloud: its residuals, its curvature and its reach."""

import math
from typing import Literal

import torch
from torch import Tensor
from typing_extensions import Unpack

from torchmanifold._cloud import Array, check_amount
from torchmanifold._math import safe_divide, safe_sqrt
from torchmanifold.geometry import curvature, segments
from torchmanifold.geometry.local import ALL_FIELDS, Neighbourhoods, Patches, as_patches
from torchmanifold.geometry.soft import (
    check_softness,
    relative_soft_reach,
    squared_roughness,
    squared_tightness,
)
from torchmanifold.losses.reduction import Reduction, reduce, reduce_rows, row_weights

Curvature = Literal["form", "mean", "gaussian", "scalar"]
Penalty = Literal["squared", "l1", "huber", "hinge"]


def residual_loss(
    points: Array | Patches,
    dim: int | None = None,
    *,
    weights: Array | None = None,
    reduction: Reduction = "mean",
    **neighbourhoods: Unpack[Neighbourhoods],
) -> Tensor:
    """The squared distance from the local quadric, over the squared radius of its neighbourhood.

    It is the mean of a point's own distance and its neighbours'. Curvature costs nothing, so
    this denoises without shrinking. Points in clumps and beside gaps count for more.

    Args:
        points: ``(..., N, D)``, or the result of ``local_patches``.
        dim: The manifold's dimension.
        weights: ``(..., N)``, 0 or more.
        reduction: The weighted ``"mean"`` or ``"sum"`` over the valid points of all clouds, or
            ``"none"`` for ``(..., N)`` terms, which are NaN at the other points.
        neighbourhoods: The keyword arguments of ``local_patches``.

    Examples:
        >>> ball = tm.datasets.sphere(2000)
        >>> clean, noisy = ball.points, ball.with_gaussian_noise(0.01).points
        >>> bool(tm.residual_loss(noisy, 2) > 1000 * tm.residual_loss(clean, 2))
        True
    """
    patches = as_patches(points, dim, ("offset", "radius", "misfit", "unevenness"), neighbourhoods)
    fit, codimension = patches.fit, patches.cloud.ambient - patches.dim
    own = safe_divide(fit["offset"], fit["radius"][:, None]).square().sum(1)
    values = (own + codimension * fit["misfit"]) / 2 * patches.unevenness()
    return reduce_rows(patches, patches.by_row(values), weights, reduction)


def curvature_loss(
    points: Array | Patches,
    dim: int | None = None,
    *,
    kind: Curvature = "form",
    penalty: Penalty = "squared",
    target: float | None = None,
    roughness: float = 0.3,
    weights: Array | None = None,
    reduction: Reduction = "mean",
    **neighbourhoods: Unpack[Neighbourhoods],
) -> Tensor:
    """A penalty on the size x of a curvature, in units of the cloud's RMS radius.

    Points in clumps and beside gaps count for more. The other arguments are those of
    ``residual_loss``.

    Args:
        kind: The Frobenius norm of the second fundamental ``"form"``, the length of the
            ``"mean"`` curvature vector, or the ``"gaussian"`` or ``"scalar"`` curvature.
        penalty: ``"squared"``, ``"l1"``, ``"huber"``, which turns from one to the other at x = 1,
            or ``"hinge"``, which is x - 1 above 1.
        target: Makes x the curvature over this value, in the points' units. The hinge needs it.
        roughness: How much the fit's residuals count as curvature, so that zigzags cannot hide.

    Examples:
        >>> ball = tm.datasets.sphere(4000).points
        >>> stretched = ball * torch.tensor([3.0, 1.0, 1.0])
        >>> bool(tm.curvature_loss(stretched, 2) > 2 * tm.curvature_loss(3 * ball, 2))
        True
    """
    patches = as_patches(points, dim, ("form", "radius", "misfit", "unevenness"), neighbourhoods)
    check_curvature(patches.dim, kind, penalty, target, roughness)
    order = {"form": 1, "mean": 1, "scalar": 2, "gaussian": patches.dim}[kind]
    if target is None:
        unit = segments.spread(patches.sites, patches.sizes())
    else:
        unit = torch.full_like(patches.fit["radius"], target ** (-1 / order))
    squared = _squared_curvature(patches, patches.fit["form"] * unit[:, None, None, None], kind)
    unevenness = patches.unevenness()
    squared = squared + squared_roughness(patches, unit, roughness**2 * unevenness) ** order
    # Hiding curvature between the points pays so well that the first power does not stop it.
    values = _penalised(squared, penalty) * unevenness.square()
    return reduce_rows(patches, patches.by_row(values), weights, reduction)


def reach_loss(
    points: Array | Patches,
    dim: int | None = None,
    *,
    target: float | None = None,
    temperature: float = 0.125,
    roughness: float = 0.3,
    weights: Array | None = None,
    reduction: Reduction = "mean",
    **neighbourhoods: Unpack[Neighbourhoods],
) -> Tensor:
    """A penalty on tight bends and on sheets that come close.

    With a ``target``, in the points' units, each point adds ``max(0, target / its reach - 1)``.
    Without one, each cloud adds ``log(its RMS radius / its soft reach)``; ``weights`` then scale
    the points' shares in that soft minimum, and ``reduction`` is over the clouds.

    The other arguments are those of ``residual_loss`` and ``soft_reach``.

    Examples:
        >>> dumbbell = tm.datasets.dumbbell(2000).points  # its reach is 0.1
        >>> [bool(tm.reach_loss(dumbbell, 1, target=reach) > 0) for reach in (0.09, 0.11)]
        [False, True]
    """
    check_reach(target, temperature, roughness)
    patches = as_patches(points, dim, ALL_FIELDS, neighbourhoods)
    radii, roughness2 = patches.fit["radius"], roughness**2 * patches.unevenness()
    if target is not None:
        squared = squared_tightness(patches, torch.full_like(radii, target), roughness2)
        return reduce_rows(
            patches, patches.by_row(_penalised(squared, "hinge")), weights, reduction
        )

    shares = None
    if weights is not None:
        rows, of_row = row_weights(patches.cloud, weights), patches.arranged.of_row
        shares = torch.zeros_like(radii).scatter_reduce(0, of_row, rows, "amax")
    reach = relative_soft_reach(patches, shares, temperature, roughness2)[0]
    loss = reduce(patches, -reach.nan_to_num(1).log(), reach > 0, None, reduction)
    return patches.cloud.per_cloud(loss) if reduction == "none" else loss


def check_curvature(
    dim: int, kind: Curvature, penalty: Penalty, target: float | None, roughness: float
) -> None:
    if kind not in ("form", "mean", "gaussian", "scalar"):
        raise ValueError(f"kind must be 'form', 'mean', 'gaussian' or 'scalar', got {kind!r}.")
    if penalty not in ("squared", "l1", "huber", "hinge"):
        raise ValueError(f"penalty must be 'squared', 'l1', 'huber' or 'hinge', got {penalty!r}.")
    if kind == "scalar" and dim == 1:
        raise ValueError("A curve has no scalar curvature. Pass kind='form'.")
    if penalty == "hinge" and target is None:
        raise ValueError("The hinge needs a target: the largest curvature that costs nothing.")
    _check_target(target)
    check_amount(roughness, "roughness")


def check_reach(target: float | None, temperature: float, roughness: float) -> None:
    _check_target(target)
    check_softness(temperature, roughness)


def _check_target(target: float | None) -> None:
    if target is not None and not 0 < target < math.inf:
        raise ValueError(f"target must be positive and finite, or None, got {target}.")


def _squared_curvature(patches: Patches, form: Tensor, kind: Curvature) -> Tensor:
    if kind == "form":
        return form.square().sum((1, 2, 3))
    if kind == "mean":
        return (curvature.trace(form) / patches.dim).square().sum(1)
    if kind == "scalar":
        return curvature.scalar(form).square()
    if patches.dim == 2:  # by Gauss's equation, in any codimension
        return (curvature.scalar(form) / 2).square()
    if "normal" not in patches.fit:
        raise ValueError(
            f"Gaussian curvature needs a surface or a hypersurface, got dim={patches.dim} in "
            f"R^{patches.cloud.ambient}. Pass kind='scalar' or kind='form'."
        )
    return curvature.determinant(curvature.shape_operator(form, patches.fit["normal"])).square()


def _penalised(squared: Tensor, penalty: Penalty) -> Tensor:
    if penalty == "squared":
        return squared
    size = safe_sqrt(squared)
    if penalty == "huber":
        return torch.where(squared < 1, squared / 2, size - 0.5)
    return size if penalty == "l1" else (size - 1).clamp_min(0)
