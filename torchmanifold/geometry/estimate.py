"""Tangent spaces and curvature."""

import math
from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor

from torchmanifold._cloud import Array, Cloud, as_integer, full_precision
from torchmanifold.fit import Fit
from torchmanifold.geometry.checks import check_dim, check_resolution, check_shape, fixed_scale
from torchmanifold.geometry.dimension import resolve_dim
from torchmanifold.geometry.estimator import Estimator
from torchmanifold.geometry.local import Neighbourhoods, queries_and_source
from torchmanifold.geometry.orientation import check_orient, orient_normals
from torchmanifold.geometry.result import Geometry, all_fields
from torchmanifold.geometry.scale import Target
from torchmanifold.search import Arranged, Groups, arrange, check_edges, graph_groups, radius_groups

Orient = str | Array | Sequence[float] | None
RefineLoss = Literal["squared", "robust"]


def estimate_geometry(
    points: Array,
    dim: int | None = None,
    *,
    k: int | None = None,
    radius: float | None = None,
    degree: int | None = None,
    refine_steps: int = 0,
    refine_loss: RefineLoss = "squared",
    orient: Orient = None,
    mask: Array | None = None,
    batch: Array | None = None,
    edge_index: Array | None = None,
    reference: Array | None = None,
    reference_mask: Array | None = None,
    reference_batch: Array | None = None,
) -> Geometry:
    """Tangent spaces and curvatures at every point, from a polynomial fit to its neighbours.

    Args:
        points: ``(..., N, D)``, or ``(N, D)`` with ``batch``.
        dim: The manifold's dimension, from 1 to D - 1. Found from the data by default.
        k: Distinct points in a neighbourhood, the point itself included. Larger values average
            more noise and blur more detail. Chosen for each cloud by default.
        radius: Take every point nearer than this, in place of ``k``.
        degree: Of the polynomial; 1 is weighted PCA. By default 2 if the neighbourhoods are given,
            and otherwise chosen with ``k``.
        refine_steps: Steps on the Grassmannian that minimise each patch's loss over its tangent
            space and its polynomial together. They cost ``N * k`` each.
        refine_loss: ``"squared"``, or ``"robust"`` to discount outliers and other faces.
        orient: Where D = dim + 1: ``"outward"``, or a viewpoint for the normals to face, of shape
            ``(D,)`` or one for each cloud.
        mask: ``(..., N)``, true for real points.
        batch: ``(N,)`` cloud of each point, in any order.
        edge_index: ``(2, E)`` neighbours and their centres, as in PyG, in place of ``k``.
        reference: ``(..., M, D)`` samples to draw the neighbours from. The points then only say
            where to look.
        reference_mask: As ``mask``, for the reference.
        reference_batch: As ``batch``, for the reference.

    Examples:
        >>> ball = tm.datasets.sphere(4000, radius=2.0)
        >>> g = tm.estimate_geometry(ball.points, dim=2, k=24)
        >>> g.principal_curvatures.mean(0).round(decimals=2)
        tensor([0.5000, 0.5000])
    """
    steps = as_integer(refine_steps, "refine_steps", least=0)
    if refine_loss not in get_args(RefineLoss):
        raise ValueError(f"refine_loss must be 'squared' or 'robust', got {refine_loss!r}.")
    if steps and edge_index is not None:
        raise ValueError("refine_steps searches for its own neighbours. Pass k, not edge_index.")
    options = Neighbourhoods(
        k=k,
        mask=mask,
        batch=batch,
        edge_index=edge_index,
        reference=reference,
        reference_mask=reference_mask,
        reference_batch=reference_batch,
    )
    return _estimate(points, options, radius, dim, degree, orient, "curvature", steps, refine_loss)


def estimate_normals(
    points: Array,
    *,
    k: int | None = None,
    radius: float | None = None,
    degree: int | None = None,
    orient: Orient = None,
    mask: Array | None = None,
    batch: Array | None = None,
    edge_index: Array | None = None,
    reference: Array | None = None,
    reference_mask: Array | None = None,
    reference_batch: Array | None = None,
) -> Tensor:
    """``(..., N, D)`` unit normals of a hypersurface, NaN where there is none.

    The arguments are those of ``estimate_geometry``. An automatic ``k`` suits the normals
    here, and the curvature there.

    Examples:
        >>> ball = tm.datasets.sphere(4000).points
        >>> torch.allclose(tm.estimate_normals(ball, orient="outward"), ball, atol=1e-3)
        True
    """
    options = Neighbourhoods(
        k=k,
        mask=mask,
        batch=batch,
        edge_index=edge_index,
        reference=reference,
        reference_mask=reference_mask,
        reference_batch=reference_batch,
    )
    return _estimate(points, options, radius, None, degree, orient, "tangents").normals


def fixed_geometry(
    cloud: Cloud, dim: int, k: int, degree: int, fields: tuple[str, ...]
) -> Geometry:
    """Some fields at a checked, fixed scale, without waiting for the device."""
    check_shape(cloud)
    with full_precision(cloud.points.device):
        arranged = arrange(cloud)
        estimator = Estimator(arranged.sites, check_dim(dim, cloud.ambient), k, degree)
        return estimator.geometry(cloud, arranged, fields)


def align_normals(geometry: Geometry, directions: Tensor) -> None:
    """Turn each normal to the side of a direction, given for each row."""
    fit = geometry._fit
    _flip(fit, (directions[geometry._arranged.rows] * fit["normal"]).sum(1) < 0)


def _flip(fit: Fit, chosen: Tensor) -> None:
    fit["normal"] = torch.where(chosen[:, None], -fit["normal"], fit["normal"])


def _estimate(
    points: Array,
    options: Neighbourhoods,
    radius: float | None,
    dim: int | None,
    degree: int | None,
    orient: Orient,
    target: Target,
    refine_steps: int = 0,
    refine_loss: RefineLoss = "squared",
) -> Geometry:
    k, edges = options["k"], options["edge_index"]
    if sum(given is not None for given in (k, radius, edges)) > 1:
        raise ValueError("k, radius and edge_index each define the neighbourhoods. Pass one.")
    if radius is not None and not 0 < radius < math.inf:
        raise ValueError(f"radius must be a positive length, got {radius}.")
    cloud, source = queries_and_source(points, options)
    with full_precision(cloud.points.device):
        arranged = arrange(cloud, merge=edges is None)
        drawn = arranged if source is cloud else arrange(source, merge=edges is None)
        dim = resolve_dim(source, drawn.sites, cloud.ambient - 1 if target == "tangents" else dim)
        viewpoints, fields = check_orient(orient, cloud, dim), all_fields(cloud.ambient, dim)
        if target == "tangents":
            fields = ("normal",) if orient is None else ("normal", "offset", "radius")

        if radius is None and edges is None:
            estimator = Estimator(drawn.sites, dim, k, degree, target)
            geometry = estimator.geometry(cloud, arranged, fields, own=source is cloud)
        else:
            estimator = Estimator(drawn.sites, dim, *fixed_scale(dim, None, degree))
            groups = _groups(radius, edges, (source, cloud), drawn, arranged)
            geometry = estimator.geometry_in(groups, cloud, arranged, fields)
        sites, fit = arranged.sites, geometry._fit
        check_resolution(drawn.sites, sites, fit["valid"], estimator.k)
        if refine_steps:
            from torchmanifold.geometry.refine import refine  # geoopt takes a second to load

            fit |= refine(sites, fit, geometry._plan, refine_steps, refine_loss == "robust")
        if viewpoints is not None or (orient is not None and source is cloud):
            _flip(fit, orient_normals(sites, fit, viewpoints))
        elif orient is not None:
            _flip(fit, estimator.inward(sites, fit["normal"]))
    return geometry


def _groups(
    radius: float | None,
    edge_index: Array | None,
    clouds: tuple[Cloud, Cloud],
    drawn: Arranged,
    arranged: Arranged,
) -> Groups:
    if radius is not None:
        return radius_groups(drawn.sites, radius, arranged.sites)
    assert edge_index is not None
    return graph_groups(check_edges(edge_index, *(c.points for c in clouds)), drawn, arranged)
