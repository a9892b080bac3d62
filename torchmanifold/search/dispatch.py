"""The three search primitives, each sent to the backend that serves its input."""

from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchmanifold._backend import backend_for
from torchmanifold._cloud import Cloud
from torchmanifold.search import tiles
from torchmanifold.search.pairs import PairTest
from torchmanifold.search.sites import Sites

_TREES = {"numba": "torchmanifold.search.cpu", "triton": "torchmanifold.search.cuda"}
_EXACT_UP_TO = 4096  # in smaller clouds, the exact partner costs no more than a nearly best one


class Arranged(NamedTuple):
    sites: Sites
    rows: Tensor  # a row that each site came from
    of_row: Tensor  # the site of each row


def arrange(cloud: Cloud, *, merge: bool = True) -> Arranged:
    """Order a cloud's finite points for search. With ``merge``, copies of a point share a site."""
    backend = backend_for(cloud.points.device)
    module = _module(backend, cloud.ambient) if len(cloud.points) else tiles
    points, ids, bounds, rows, of_row = _Arrange.apply(cloud.points, cloud, module, merge)
    return Arranged(Sites(points, ids, bounds, cloud.longest, backend), rows, of_row)


def nearest(sites: Sites, k: int, queries: Sites | None = None) -> Tensor:
    """``(queries, k)`` int32 positions of the nearest sites in the same cloud, in any order.

    A cloud with fewer than k sites fills the rest with -1.
    """
    queries = sites if queries is None else queries
    if not len(sites) or not len(queries):
        return queries.ids.new_full((len(queries), k), -1, dtype=torch.int32)
    return _module(sites.backend, sites.points.shape[1]).nearest(sites, queries, k)


@torch.no_grad()
def partners(
    sites: Sites, test: PairTest, valid: Tensor, *, opening: float, asking: Tensor | None = None
) -> Tensor:
    """For each asking site, the valid site with the largest pair curvature, or -1 if none has any.

    Exact pruning is quadratic on a sphere, where all pairs tie. So a box that looks smaller than
    ``opening`` radians is represented by a sample of its points. The best partner is a critical
    point of the ratio, so the loss is second order in the angle. An opening of 0 is exact.
    """
    if asking is None:
        asking = torch.arange(len(sites), device=valid.device)
    if not len(asking):
        return asking
    sites = replace(sites, points=sites.points.where(valid[:, None], torch.nan).contiguous())
    test = PairTest._make(part.detach() if isinstance(part, Tensor) else part for part in test)
    large = sites.bounds.diff() > _EXACT_UP_TO
    openings = (large.to(sites.points.dtype) * opening)[sites.ids]
    module = _module(sites.backend, sites.points.shape[1])
    if module is tiles:
        return tiles.partners(sites, test, asking, openings if opening else None).long()
    return module.partners(sites, test, asking, openings).long()


def _module(backend: str, ambient: int) -> Any:
    tree = import_module(_TREES[backend]) if backend in _TREES else None
    return tree if tree and ambient <= tree.MAX_AMBIENT else tiles


class _Arrange(torch.autograd.Function):
    """Copies of a point share its gradient equally, so an optimiser moves them together."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, cloud: Cloud, module: Any, merge: bool) -> Any:
        layout = module.arrange(points.detach(), cloud.ids, cloud.count, merge)
        ctx.save_for_backward(layout.of_row, layout.ids)
        ctx.count = cloud.count
        ctx.set_materialize_grads(False)
        return tuple(layout)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: None) -> Any:
        if gradient is None:
            return None, None, None, None
        of_row, ids = ctx.saved_tensors
        copies = torch.zeros_like(of_row).scatter_add_(0, of_row, torch.ones_like(of_row))
        shared = torch.where((ids < ctx.count)[:, None], gradient / copies[:, None], 0)
        return shared.index_select(0, of_row), None, None, None
