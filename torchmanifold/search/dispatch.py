"""The search primitives, each sent to the backend that serves its input."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from torchmanifold._backend import backend_for, resolved, wants_cluster
from torchmanifold._cloud import Cloud
from torchmanifold._math import chunks, squared_norms
from torchmanifold._operators import Tensors, composite, opaque
from torchmanifold.search import tiles
from torchmanifold.search.pairs import PairTest
from torchmanifold.search.sites import Arranged, Layout, Sites

_TREES = {"numba": "torchmanifold.search.cpu", "triton": "torchmanifold.search.cuda"}
_EXACT_UP_TO = 4096  # in smaller clouds, the exact partner costs no more than a nearly best one


def arrange(cloud: Cloud, *, merge: bool = True) -> Arranged:
    """Order a cloud's finite points for search. With ``merge``, copies of a point share a site."""
    backend = backend_for(cloud.points.device)
    points, ids, bounds, rows, of_row = _arrange(
        cloud.points, cloud.ids, cloud.count, merge, backend
    )
    return Arranged(Sites(points, ids, bounds, cloud.longest, backend), rows, of_row)


def nearest(sites: Sites, k: int, queries: Sites | None = None) -> Tensor:
    """``(queries, k)`` int32 positions of the nearest sites in the same cloud, in any order.

    A cloud with fewer than k sites fills the rest with -1.
    """
    if queries is None or queries is sites:
        return _nearest(*_parts(sites), None, None, k)
    return _nearest(*_parts(sites), queries.points.detach(), queries.ids, k)


def ranked(searched: Arranged, asking: Arranged, index: Tensor) -> tuple[Tensor, Tensor]:
    """What ``nearest`` found, as ascending distances and rows, for each asking row."""
    on_tree = resolved(searched.sites.backend, index.device) == "numba"
    return (import_module(_TREES["numba"]) if on_tree else tiles).ranked(searched, asking, index)


@torch.no_grad()
def within(sites: Sites, radius: float, k: int, queries: Sites) -> Tensor:
    """``(queries, k)`` sites nearer than ``radius``, then -1. A full row may leave some out."""
    if cluster := _cluster():
        return cluster.within(sites, queries, radius, k)
    index = nearest(sites, k, queries)
    for rows in chunks(index, k * sites.points.shape[1]) if len(sites) else ():
        squared = squared_norms(sites.points[index[rows]] - queries.points[rows, None])
        index[rows] = index[rows].where(squared < radius**2, -1).sort(1, descending=True).values
    return index


@torch.no_grad()
def partners(
    sites: Sites, test: PairTest, valid: Tensor, *, opening: float, asking: Tensor | None = None
) -> Tensor:
    """For each asking site, the valid site with the largest pair curvature, or -1 if none has any.

    Exact pruning is quadratic on a sphere, where all pairs tie. So a box that looks smaller than
    ``opening`` radians is represented by a sample of its points. The best partner is a critical
    point of the ratio, so the loss is second order in the angle. An opening of 0 is exact.
    """
    parts: list[Any] = [part.detach() if isinstance(part, Tensor) else part for part in test]
    sites = replace(sites, points=sites.points.where(valid[:, None], torch.nan).contiguous())
    return _partners(*_parts(sites), asking, opening, *parts)


@torch.no_grad()
def partners_among(others: Sites, sites: Sites, test: PairTest, valid: Tensor) -> Tensor:
    """Each valid site's nearly best partner, numbered through ``others`` and then ``sites``."""
    count, total = others.ids.shape[0], others.ids.shape[0] + sites.ids.shape[0]
    ids = torch.cat([others.ids, sites.ids.where(valid, sites.count)])
    longest = others.longest + sites.longest
    cloud = Cloud(torch.cat([others.points, sites.points]), ids, sites.count, longest, (total,), ())
    joint, rows, of_row = arrange(cloud, merge=False)
    own = (rows - count).clamp_min(0)
    frames, cuts = test.frames[own], test.cuts[own]
    test = PairTest(frames, None if test.normals is None else test.normals[own], cuts)
    asking, order = of_row[count:].sort()
    found = partners(joint, test, joint.ids < sites.count, opening=1.0, asking=asking)
    found = torch.empty_like(found).scatter(0, order, rows[found].where(found >= 0, -1))
    return found.where(valid, -1)


@torch.no_grad()
def farthest(sites: Sites, starts: Tensor, count: int, spacing: float) -> Tensor:
    """The turn, from 0, at which each site is the farthest from those chosen before, or -1.

    Each cloud begins at its site in ``starts``. It ends with ``count`` sites, or when all the
    others lie nearer than ``spacing`` to a chosen one.
    """
    if not len(sites):
        return sites.ids.clone()
    # Each choice waits for the last, so a GPU has nothing to add to the CPU's tree.
    plain = resolved(sites.backend, sites.points.device) == "torch"
    module = _cluster() or (tiles if plain else import_module(_TREES["numba"]))
    return module.farthest(sites, starts, count, spacing)


def _parts(sites: Sites) -> tuple[Tensor, Tensor, Tensor, int, str]:
    return sites.points.detach(), sites.ids, sites.bounds, sites.longest, sites.backend


def _cluster() -> Any:
    return import_module("torchmanifold.search.cluster") if wants_cluster() else None


def _module(backend: str, points: Tensor) -> Any:
    backend = resolved(backend, points.device)
    tree = import_module(_TREES[backend]) if backend in _TREES and len(points) else None
    return tree if tree and points.shape[1] <= tree.MAX_AMBIENT else tiles


def _nearest_shape(points: Tensor, *arguments: Any) -> Tensor:
    *_, queries, _, k = arguments
    return points.new_empty((points if queries is None else queries).shape[0], k, dtype=torch.int32)


@opaque(_nearest_shape)
def _nearest(
    points: Tensor,
    ids: Tensor,
    bounds: Tensor,
    longest: int,
    backend: str,
    queries: Tensor | None,
    query_ids: Tensor | None,
    k: int,
) -> Tensor:
    asked = sites = Sites(points, ids, bounds, longest, backend)
    if queries is not None and query_ids is not None:
        asked = replace(sites, points=queries, ids=query_ids)
    if not len(sites) or not len(asked):
        return asked.ids.new_full((len(asked), k), -1, dtype=torch.int32)
    if (cluster := _cluster()) and (not points.is_cuda or k <= cluster.MAX_CUDA_K):
        return cluster.nearest(sites, asked, k)
    return _module(backend, points).nearest(sites, asked, k)


@opaque(lambda _, ids, *rest: torch.empty_like(ids if rest[3] is None else rest[3]))
def _partners(
    points: Tensor,
    ids: Tensor,
    bounds: Tensor,
    longest: int,
    backend: str,
    asking: Tensor | None,
    opening: float,
    frames: Tensor,
    normals: Tensor | None,
    cuts: Tensor,
    foot_variance: Tensor | None,
    tilt_variance: Tensor | None,
    margin: float,
) -> Tensor:
    sites = Sites(points, ids, bounds, longest, backend)
    test = PairTest(frames, normals, cuts, foot_variance, tilt_variance, margin)
    asking = torch.arange(len(sites), device=ids.device) if asking is None else asking
    if not len(asking):
        return asking.clone()
    openings = ((bounds.diff() > _EXACT_UP_TO).to(points.dtype) * opening)[ids]
    module = _module(backend, points)
    if module is tiles:
        return tiles.partners(sites, test, asking, openings if opening else None).long()
    return module.partners(sites, test, asking, openings).long()


def _layout_shapes(points: Tensor, ids: Tensor, count: int, *_: Any) -> Tensors:
    own, rows, of_row = (torch.empty_like(ids) for _ in range(3))
    return [torch.empty_like(points), own, ids.new_empty(count + 2), rows, of_row]


@opaque(_layout_shapes)
def _layout(points: Tensor, ids: Tensor, count: int, merge: bool, backend: str) -> Tensors:
    return list(_module(backend, points).arrange(points, ids, count, merge))


@composite
def _arrange(points: Tensor, ids: Tensor, count: int, merge: bool, backend: str) -> Tensors:
    return list(_Arrange.apply(points, ids, count, merge, backend))


class _Arrange(torch.autograd.Function):
    """Copies of a point share its gradient equally, so an optimiser moves them together."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, ids: Tensor, count: int, *options: Any) -> Any:
        layout = Layout._make(_layout(points.detach(), ids, count, *options))
        ctx.save_for_backward(layout.of_row, layout.ids)
        ctx.count = count
        ctx.set_materialize_grads(False)
        return tuple(layout)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: None) -> Any:
        if gradient is None:
            return None, None, None, None, None
        of_row, ids = ctx.saved_tensors
        copies = torch.zeros_like(of_row).scatter_add_(0, of_row, torch.ones_like(of_row))
        shared = torch.where((ids < ctx.count)[:, None], gradient / copies[:, None], 0)
        return shared.index_select(0, of_row), None, None, None, None
