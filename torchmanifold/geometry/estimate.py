"""Tangent spaces and curvature."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchmanifold._cloud import Array, Cloud, full_precision, pack
from torchmanifold.geometry.checks import (
    check_degree,
    check_dim,
    check_resolution,
    check_shape,
    fixed_scale,
)
from torchmanifold.geometry.dimension import resolve_dim
from torchmanifold.geometry.orientation import check_orient, orient_normals
from torchmanifold.geometry.patches import fit_at
from torchmanifold.geometry.result import Geometry, all_fields
from torchmanifold.geometry.scale import (
    Target,
    choose_scale,
    cloud_sizes,
    default_degrees,
    fit_at_scale,
)
from torchmanifold.search import Arranged, arrange

Orient = str | Array | Sequence[float] | None


def estimate_geometry(
    points: Array,
    dim: int | None = None,
    *,
    k: int | None = None,
    degree: int | None = None,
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
    return _estimate(pack(points, mask, batch), dim, k, degree, orient, "curvature")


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
    fit = fit_at(arranged.sites, arranged.sites, dim, k, degree, fields)
    sizes, degrees = (cloud.ids.new_full(cloud.cloud_shape, value) for value in (k, degree))
    return Geometry(dim, sizes, degrees, cloud, arranged, fit, degree > 1)


def _estimate(
    cloud: Cloud, dim: int | None, k: int | None, degree: int | None, orient: Orient, target: Target
) -> Geometry:
    with full_precision(cloud.points.device):
        arranged = arrange(cloud)
        sites = arranged.sites
        dim = resolve_dim(cloud, sites, dim)
        viewpoints = check_orient(orient, cloud, dim)
        fields = all_fields(cloud.ambient, dim)
        if target == "tangents":
            fields = ("normal",) if orient is None else ("normal", "offset", "radius")

        if k is None:
            degrees = default_degrees(dim) if degree is None else (degree,)
            scale = choose_scale(sites, dim, tuple(check_degree(dim, p) for p in degrees), target)
            fit = fit_at_scale(sites, sites, dim, scale, fields)
            chosen = (cloud.per_cloud(part[:-1]) for part in (cloud_sizes(scale), scale.degree))
            geometry = Geometry(dim, next(chosen), next(chosen), cloud, arranged, fit, degree != 1)
        else:
            geometry = _at_fixed_scale(cloud, arranged, dim, *fixed_scale(dim, k, degree), fields)
            fit = geometry._fit

        check_resolution(sites, sites, fit["valid"], fixed_scale(dim, k, degree)[0])
        if orient is not None:
            flip = orient_normals(sites, fit, viewpoints)
            fit["normal"] = torch.where(flip[:, None], -fit["normal"], fit["normal"])
    return geometry
