"""Projection onto the smooth surface that an atlas defines.

At a point y, each patch with weight there has a foot and a tangent plane. The projection of x is
the y that equals the weighted mean of the projections of x onto those planes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchmanifold._cloud import Array, Cloud, full_precision, pack
from torchmanifold._math import chunks, matmul, safe_divide, safe_sqrt, squared_norms
from torchmanifold.fit import eigh
from torchmanifold.geometry.dimension import resolve_dim
from torchmanifold.reconstruct.atlas import Atlas, Blend
from torchmanifold.reconstruct.cover import fit_atlas
from torchmanifold.search import Sites, arrange, nearest, pack_pair

_MOST_STEPS = 60
_LANDING_STEPS = 3
_SOFTEST = 0.2  # near the medial axis, Newton's step grows without bound
_BENT = 0.05  # distance times curvature, below which the plain step converges quickly


def project(
    queries: Array,
    points: Array,
    dim: int | None = None,
    *,
    k: int | None = None,
    degree: int | None = None,
    mask: Array | None = None,
    batch: Array | None = None,
    query_mask: Array | None = None,
    query_batch: Array | None = None,
) -> Tensor:
    """The nearest point to each query on the manifold that ``points`` sample.

    It is differentiable in both. To project many times, keep a ``nn.FittedManifold``.

    Args:
        queries: ``(..., M, D)``, or ``(M, D)`` with ``query_batch``.
        points: ``(..., N, D)``, or ``(N, D)`` with ``batch``.
        dim: The manifold's dimension. Found from the data by default.
        k: Points behind each patch. Chosen from the data by default, which leaves outliers out.
        degree: Of the patches: 2 if ``k`` is given, and otherwise chosen with it.
        mask: ``(..., N)``, true for real points.
        batch: ``(N,)`` cloud of each point.
        query_mask: The same for the queries.
        query_batch: The same for the queries.

    Returns:
        ``(..., M, D)``. NaN for a query that is not finite, or whose cloud has no patch.

    Examples:
        >>> ball = tm.datasets.sphere(4000).points
        >>> tm.project(torch.tensor([[3.0, 4.0, 12.0]]), ball).mul(13).round(decimals=2)
        tensor([[ 3.,  4., 12.]])
    """
    cloud, asked = pack_pair(
        points=(points, mask, batch), queries=(queries, query_mask, query_batch)
    )
    return _project(asked, cloud, dim, k, degree)


def denoise(
    points: Array,
    dim: int | None = None,
    *,
    k: int | None = None,
    degree: int | None = None,
    mask: Array | None = None,
    batch: Array | None = None,
) -> Tensor:
    """``(..., N, D)``: each point projected onto the manifold. See ``project``.

    Examples:
        >>> noisy = tm.datasets.sphere(4000).with_gaussian_noise(0.02).points
        >>> bool(tm.denoise(noisy).norm(dim=1).std() < 0.004)
        True
    """
    cloud = pack(points, mask, batch)
    return _project(cloud, cloud, dim, k, degree)


def _project(
    asked: Cloud, cloud: Cloud, dim: int | None, k: int | None, degree: int | None
) -> Tensor:
    with full_precision(cloud.points.device):
        arranged = arrange(cloud)
        atlas = fit_atlas(arranged.sites, resolve_dim(cloud, arranged.sites, dim), k, degree)
        asking = arranged if asked is cloud else arrange(asked, merge=False)
        return asked.per_row(project_sites(atlas, asking.sites)[asking.of_row])


def project_sites(atlas: Atlas, queries: Sites) -> Tensor:
    """``(n, D)`` projections, or NaN."""
    served = (atlas.anchors.bounds.diff()[queries.ids] > 0).nonzero()[:, 0]
    blank = queries.points.masked_fill(torch.ones_like(queries.points, dtype=torch.bool), torch.nan)
    if not len(served):
        return blank
    queries = queries.subset(served)
    feet = _solve(atlas, queries)
    if torch.is_grad_enabled() and (
        queries.points.requires_grad or atlas.polynomials.requires_grad
    ):
        start = feet.requires_grad_()
        moved = start + _steps(atlas, queries.points, replace(queries, points=start))[0]
        feet = _FixedPoint.apply(moved, lambda: (start, moved))
    return blank.index_put((served,), feet)


@torch.no_grad()
def frames_at(atlas: Atlas, feet: Sites) -> Tensor:
    """``(n, D, d)`` tangents at points of the surface: the nearest patch's, turned to the blend."""
    index, own, parts = atlas.around(feet), nearest(atlas.anchors, 1, feet)[:, 0], []
    for rows in chunks(index, index.shape[1] * feet.points.shape[1]):
        points = feet.points[rows]
        blend, guide = atlas.blend(points, index[rows]), atlas.read(own[rows], points, "frames")
        frames = atlas.read(blend.patches, points[blend.queries], "frames")["frames"]
        turned = matmul(frames, matmul(frames.mT, guide["frames"][blend.queries]))
        parts.append(torch.linalg.qr(blend.mean(turned, len(points)))[0])
    return torch.cat(parts)


@torch.no_grad()
def _solve(atlas: Atlas, queries: Sites) -> Tensor:
    """Start on the sheet of the nearest anchor, so that no query ends between two sheets."""
    targets, eps = queries.points.detach(), torch.finfo(queries.points.dtype).eps
    first = nearest(atlas.anchors, 1, queries)[:, 0].long()
    feet = atlas.anchors.points.detach()[first]
    pending = torch.arange(len(queries), device=feet.device)
    alone = Blend(pending, first, torch.ones_like(feet[:, 0]))
    feet += _pulls(atlas, alone, targets, feet)[0]
    for step in range(_MOST_STEPS + _LANDING_STEPS):
        current = replace(queries, points=feet).subset(pending)
        # Where the nearest point is ambiguous, settle for one on the surface.
        aims = targets[pending] if step < _MOST_STEPS else current.points
        steps, extents = _steps(atlas, aims, current)
        feet[pending] += steps
        rounding = 16 * eps**2 * (squared_norms(current.points) + squared_norms(aims))
        pending = pending[squared_norms(steps) > (10 * eps ** (2 / 3) * extents) ** 2 + rounding]
        if not len(pending):
            break
    return feet


def _steps(atlas: Atlas, targets: Tensor, feet: Sites) -> tuple[Tensor, Tensor]:
    """Newton's steps from ``feet`` towards the projections of ``targets``, and local extents."""
    index, steps, extents = atlas.around(feet), [], []
    for rows in chunks(index, index.shape[1] * targets.shape[1] // 2):
        points, aims = feet.points[rows], targets[rows]
        blend = atlas.blend(points, index[rows])
        pulls, valid = _pulls(atlas, blend, aims, points)
        heaviest = blend.weights.new_zeros(len(points))
        heaviest.scatter_reduce_(0, blend.queries, blend.weights.detach() * valid, "amax")
        leading = blend.weights == heaviest[blend.queries]
        leader = index[rows, 0].long().index_put_((blend.queries[leading],), blend.patches[leading])
        steps.append(_with_curvature(atlas, leader, aims.detach(), points.detach(), pulls))
        extents.append(atlas.extents.detach()[leader])
    return torch.cat(steps), torch.cat(extents)


def _pulls(atlas: Atlas, blend: Blend, targets: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """From each point to the mean of its target's projections, and which pairs gave one."""
    fit = atlas.read(blend.patches, points.index_select(0, blend.queries), "offset", "frames")
    offsets, frames = fit["offset"], fit["frames"]

    def along(vectors: Tensor) -> Tensor:
        return (frames * (frames * vectors[..., None]).sum(1)[:, None]).sum(2)

    aims = targets.index_select(0, blend.queries)
    chords = aims - points.index_select(0, blend.queries) - offsets
    pulls = blend.mean(offsets + along(chords), len(points))
    # The surface ends with the samples: cut off what reaches farther than the anchors.
    outward = blend.mean(along(aims - atlas.centroids.index_select(0, blend.patches)), len(points))
    lengths = safe_sqrt(squared_norms(outward))
    excess = (lengths - blend.mean(atlas.extents[blend.patches], len(points))).clamp_min(0)
    return pulls - outward * safe_divide(excess, lengths)[:, None], fit["valid"]


def _with_curvature(
    atlas: Atlas, patches: Tensor, targets: Tensor, points: Tensor, pulls: Tensor
) -> Tensor:
    """Far from a curved surface, the tangent plane overshoots or falls short. Rescale its pull."""
    with torch.no_grad():
        fit = atlas.read(patches, points, "form", "frames")
        bending = (fit["form"] * (targets - points)[:, None, None]).sum(3)
        bent = (squared_norms(bending.flatten(1)) > _BENT**2).nonzero()[:, 0]
        bends, turns = eigh(bending[bent], atlas.anchors.backend)
        axes = matmul(fit["frames"][bent], turns)
        gains = 1 / (1 - bends).clamp_min(_SOFTEST) - 1
    along = gains * (axes * pulls[bent, :, None]).sum(1)
    return pulls.index_add(0, bent, (axes * along[:, None]).sum(2))


class _FixedPoint(torch.autograd.Function):
    """Turns the gradient of one step from the solution into that of the solution itself."""

    @staticmethod
    def forward(ctx: Any, moved: Tensor, step: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
        ctx.step = step
        return step()[0].detach().clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        start, moved = ctx.step()
        total, term = gradient.clone(), gradient
        negligible = torch.finfo(gradient.dtype).eps * squared_norms(gradient)
        for _ in range(_MOST_STEPS):
            (following,) = torch.autograd.grad(moved, start, term, retain_graph=True)
            # The series of a query that has not converged may not either.
            shrinking = squared_norms(following) < 4 * squared_norms(gradient)
            term = following.where(shrinking[:, None], 0)
            total += term
            if (squared_norms(term) <= negligible).all():
                break
        return total, None
