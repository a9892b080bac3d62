"""Tangent spaces and curvature."""

from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor

from torchmanifold._cloud import Array, Cloud, as_integer, full_precision, pack
from torchmanifold.geometry.adaptive import fit_at_scale
from torchmanifold.geometry.checks import (
    check_dim,
    check_resolution,
    check_shape,
    fixed_scale,
)
from torchmanifold.geometry.dimension import resolve_dim
from torchmanifold.geometry.orientation import check_orient, orient_normals
from torchmanifold.geometry.patches import Fitter
from torchmanifold.geometry.plan import Plan
from torchmanifold.geometry.result import Geometry, all_fields
from torchmanifold.geometry.scale import Target, choose_scale, degrees_to_try
from torchmanifold.geometry.survey import survey
from torchmanifold.search import Arranged, arrange

Orient = str | Array | Sequence[float] | None
RefineLoss = Literal["squared", "robust"]


def estimate_geometry(
    points: Array,
    dim: int | None = None,
    *,
    k: int | None = None,
    degree: int | None = None,
    refine_steps: int = 0,
    refine_loss: RefineLoss = "squared",
    orient: Orient = None,
    mask: Array | None = None,
    batch: Array | None = None,
) -> Geometry:
    """Tangent spaces and curvatures at every point, from a polynomial fit to its neighbours.

    Args:
        points: ``(..., N, D)``, or ``(N, D)`` with ``batch``.
        dim: The manifold's dimension, from 1 to D - 1. Found from the data by default.
        k: Distinct points in a neighbourhood, the point itself included. Larger values average
            more noise and blur more detail. Chosen for each cloud by default.
        degree: Of the polynomial; 1 is weighted PCA. By default 2 if ``k`` is given, and otherwise
            chosen with it.
        refine_steps: Steps on the Grassmannian that minimise each patch's loss over its tangent
            space and its polynomial together. They cost ``N * k`` each.
        refine_loss: ``"squared"``, or ``"robust"`` to discount outliers and other faces.
        orient: Where D = dim + 1: ``"outward"``, or a viewpoint for the normals to face, of shape
            ``(D,)`` or one for each cloud.
        mask: ``(..., N)``, true for real points.
        batch: ``(N,)`` cloud of each point, in any order.

    Example:
        >>> ball = tm.datasets.sphere(4000, radius=2.0)
        >>> g = tm.estimate_geometry(ball.points, dim=2, k=24)
        >>> g.principal_curvatures.mean(0).round(decimals=2)
        tensor([0.5000, 0.5000])
    """
    steps = as_integer(refine_steps, "refine_steps", least=0)
    if refine_loss not in get_args(RefineLoss):
        raise ValueError(f"refine_loss must be 'squared' or 'robust', got {refine_loss!r}.")
    cloud = pack(points, mask, batch)
    return _estimate(cloud, dim, k, degree, orient, "curvature", steps, refine_loss)


def estimate_normals(
    points: Array,
    *,
    k: int | None = None,
    degree: int | None = None,
    orient: Orient = None,
    mask: Array | None = None,
    batch: Array | None = None,
) -> Tensor:
    """``(..., N, D)`` unit normals of a hypersurface, NaN where there is none.

    The arguments are those of :func:`estimate_geometry`. An automatic ``k`` suits the normals
    here, and the curvature there.

    Example:
        >>> ball = tm.datasets.sphere(4000).points
        >>> torch.allclose(tm.estimate_normals(ball, orient="outward"), ball, atol=1e-3)
        True
    """
    cloud = pack(points, mask, batch)
    return _estimate(cloud, cloud.ambient - 1, k, degree, orient, "tangents").normals


def fixed_geometry(
    cloud: Cloud, dim: int, k: int, degree: int, fields: tuple[str, ...]
) -> Geometry:
    """Some fields at a checked, fixed scale, without waiting for the device."""
    check_shape(cloud)
    with full_precision(cloud.points.device):
        return _at_fixed_scale(
            cloud, arrange(cloud), check_dim(dim, cloud.ambient), k, degree, fields
        )


def _at_fixed_scale(
    cloud: Cloud, arranged: Arranged, dim: int, k: int, degree: int, fields: tuple[str, ...]
) -> Geometry:
    fitter, ids = Fitter(arranged.sites, dim), arranged.sites.ids
    fit = fitter.exact(arranged.sites, k, degree, fields)
    sizes, degrees = (ids.new_full((), value) for value in (k, degree))
    plan = Plan(fitter, sizes.expand_as(ids), degrees.expand_as(ids))
    sizes, degrees = (part.repeat(cloud.cloud_shape) for part in (sizes, degrees))
    return Geometry(dim, sizes, degrees, cloud, arranged, fit, plan, degree > 1)


def _at_chosen_scale(
    cloud: Cloud,
    arranged: Arranged,
    dim: int,
    degree: int | None,
    fields: tuple[str, ...],
    target: Target,
) -> Geometry:
    sites = arranged.sites
    degrees = degrees_to_try(dim, degree)
    surveyed = survey(sites, dim)
    scale = choose_scale(surveyed, degrees, target)
    fit = fit_at_scale(surveyed, scale, sites, surveyed.noisiness, fields, shared=True)
    fit["outlier"] = (sites.ids < sites.count).index_fill(0, surveyed.positions, False)
    sizes, chosen = (cloud.per_cloud(part[:-1]) for part in (scale.sizes, scale.degree))
    plan = Plan(surveyed.inliers, fit.pop("size"), scale.degree[sites.ids])
    return Geometry(dim, sizes, chosen, cloud, arranged, fit, plan, degree != 1)


def _estimate(
    cloud: Cloud,
    dim: int | None,
    k: int | None,
    degree: int | None,
    orient: Orient,
    target: Target,
    refine_steps: int = 0,
    refine_loss: RefineLoss = "squared",
) -> Geometry:
    with full_precision(cloud.points.device):
        arranged = arrange(cloud)
        sites = arranged.sites
        dim = resolve_dim(cloud, sites, dim)
        viewpoints = check_orient(orient, cloud, dim)
        fixed_k, fixed_degree = fixed_scale(dim, k, degree)
        fields = all_fields(cloud.ambient, dim)
        if target == "tangents":
            fields = ("normal",) if orient is None else ("normal", "offset", "radius")

        if k is None:
            geometry = _at_chosen_scale(cloud, arranged, dim, degree, fields, target)
        else:
            geometry = _at_fixed_scale(cloud, arranged, dim, fixed_k, fixed_degree, fields)
        fit = geometry._fit
        check_resolution(sites, sites, fit["valid"], fixed_k)
        if refine_steps:
            from torchmanifold.geometry.refine import refine  # geoopt takes a second to load

            fit |= refine(sites, fit, geometry._plan, refine_steps, refine_loss == "robust")
        if orient is not None:
            flip = orient_normals(sites, fit, viewpoints)
            fit["normal"] = torch.where(flip[:, None], -fit["normal"], fit["normal"])
    return geometry
