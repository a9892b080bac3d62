"""Make a function ignore movement along the manifold."""

from collections.abc import Callable

import torch
from torch import Tensor
from typing_extensions import Unpack

from torchmanifold._cloud import Array, check_amount
from torchmanifold._math import safe_divide
from torchmanifold.geometry import segments
from torchmanifold.geometry.local import Neighbourhoods, Patches, as_patches
from torchmanifold.losses.reduction import Reduction, reduce_rows

_STEP = 0.25  # in radii: long enough that half precision still sees the difference


def tangent_loss(
    function: Callable[[Tensor], Tensor],
    points: Array | Patches,
    dim: int | None = None,
    *,
    weights: Array | None = None,
    reduction: Reduction = "mean",
    **neighbourhoods: Unpack[Neighbourhoods],
) -> Tensor:
    """The squared derivative of ``function`` along the tangents, times the cloud's squared size.

    Central differences take it, so ``function`` is called ``2 * dim`` times, on tensors of the
    points' shape. It should not be random: turn dropout off. The gradient reaches only its
    parameters. The other arguments are those of ``residual_loss``.

    Examples:
        >>> ball = tm.datasets.sphere(2000).points
        >>> radius, height = (lambda x: x.norm(dim=1)), (lambda x: x[:, 2])
        >>> [round(tm.tangent_loss(f, ball, 2).item(), 1) for f in (radius, height)]
        [0.0, 0.7]
    """
    with torch.no_grad():
        patches = as_patches(points, dim, ("frames", "radius"), neighbourhoods)
        cloud, lengths = patches.cloud, _STEP * patches.fit["radius"]
        centres = patches.by_row(patches.sites.points)  # padding is at the origin, and never NaN
        steps = patches.by_row(patches.fit["frames"] * lengths[:, None, None])
        gain = safe_divide(segments.spread(patches.sites, patches.sizes()), 2 * lengths)
    squared = torch.zeros_like(centres[:, 0])
    for step in steps.unbind(2):
        ahead, behind = (function(cloud.per_row(centres + way)) for way in (step, -step))
        squared = squared + (by_row(patches, ahead) - by_row(patches, behind)).square().sum(1)
    return reduce_rows(patches, squared * patches.by_row(gain).square(), weights, reduction)


def tangent_steps(
    points: Array | Patches,
    dim: int | None = None,
    *,
    generator: torch.Generator,
    length: float = 0.5,
    **neighbourhoods: Unpack[Neighbourhoods],
) -> Tensor:
    """``(..., N, D)`` random steps along the tangents, to add to the points as augmentation.

    They are Gaussian, with an RMS of ``length`` radii of each neighbourhood. They have no
    gradient, and are 0 at invalid points.

    Examples:
        >>> ball = tm.datasets.sphere(2000).points
        >>> steps = tm.tangent_steps(ball, 2, generator=torch.Generator().manual_seed(0))
        >>> bool((steps * ball).sum(1).abs().max() < 0.01 * steps.norm(dim=1).mean())
        True
    """
    check_amount(length, "length")
    with torch.no_grad():
        patches = as_patches(points, dim, ("frames", "radius"), neighbourhoods)
        frames = patches.by_row(patches.fit["frames"] * patches.fit["radius"][:, None, None])
        shape = len(frames), 1, patches.dim
        draws = torch.randn(shape, generator=generator, device=generator.device).to(frames)
        return patches.cloud.per_row((frames * draws).sum(2) * (length / patches.dim**0.5))


def by_row(patches: Patches, values: Tensor) -> Tensor:
    """``(..., N, ...)`` values of a function as one row for each point, in at least their dtype."""
    rows = patches.cloud.row_shape
    if tuple(values.shape[: len(rows)]) != rows:
        raise ValueError(
            f"There must be a value for each point, of shape {rows} and then any other, got "
            f"{tuple(values.shape)}."
        )
    values = values[..., None].flatten(len(rows)).flatten(0, -2)
    return values.to(torch.promote_types(values.dtype, patches.cloud.points.dtype))
