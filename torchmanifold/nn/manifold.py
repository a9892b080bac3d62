"""A manifold that is fitted once and kept."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from torchmanifold._backend import backend_for
from torchmanifold._cloud import Array, as_integer, as_real, full_precision, pack, pack_one
from torchmanifold._math import safe_sqrt, squared_norms
from torchmanifold.geometry.dimension import resolve_dim
from torchmanifold.reconstruct.atlas import Atlas
from torchmanifold.reconstruct.cover import fit_atlas
from torchmanifold.reconstruct.projection import frames_at, project_sites
from torchmanifold.reconstruct.sampling import sample_atlas
from torchmanifold.search import Sites, arrange

_TABLES = ("anchors", "polynomials", "centroids", "extents")


class FittedManifold(nn.Module):
    """The smooth surface of ``project``, for many queries. Calling it projects.

    Results are differentiable in the queries. The samples are not kept, and get no gradient.

    Args:
        points: ``(N, D)`` samples. Leave them out to fill the module by ``load_state_dict``.
        dim: As in ``project``.
        k: Likewise.
        degree: Likewise.

    Examples:
        >>> ball = tm.nn.FittedManifold(tm.datasets.sphere(4000).points)
        >>> restored = tm.nn.FittedManifold()
        >>> _ = restored.load_state_dict(ball.state_dict())
        >>> restored.distance(3 * ball.sample(2)).round(decimals=3)
        tensor([2., 2.])
    """

    anchors: Tensor
    polynomials: Tensor
    centroids: Tensor
    extents: Tensor
    model: Tensor  # the dimension and the degree

    def __init__(
        self,
        points: Array | None = None,
        dim: int | None = None,
        *,
        k: int | None = None,
        degree: int | None = None,
    ) -> None:
        super().__init__()
        tables, model = [torch.empty(0) for _ in _TABLES], torch.zeros(2, dtype=torch.long)
        if points is not None:
            cloud = pack_one(points, "FittedManifold")
            with torch.no_grad(), full_precision(cloud.points.device):
                sites = arrange(cloud).sites
                atlas = fit_atlas(sites, resolve_dim(cloud, sites, dim), k, degree)
            atlas.check_covers()
            tables = [atlas.anchors.points, atlas.polynomials, atlas.centroids, atlas.extents]
            model = sites.ids.new_tensor([atlas.dim, atlas.degree])
        for name, table in zip((*_TABLES, "model"), (*tables, model), strict=True):
            self.register_buffer(name, table)
        self.register_load_state_dict_pre_hook(_make_room)

    @property
    def dim(self) -> int:
        return int(self.model[0])

    def forward(self, queries: Array) -> Tensor:
        """``(..., D)`` nearest points on the manifold."""
        return self._at_feet(queries, frames=False)

    def distance(self, queries: Array) -> Tensor:
        """``(...)`` distances to the manifold, NaN for a query that is not finite."""
        queries = as_real(queries, "queries")
        # Moving along the manifold leaves the distance unchanged, so the foot needs no gradient.
        chords = queries - self(queries.detach())
        finite = chords.isfinite().all(-1)
        return safe_sqrt(squared_norms(chords.where(finite[..., None], 0))).where(finite, torch.nan)

    @torch.no_grad()
    def frames(self, queries: Array) -> Tensor:
        """``(..., D, d)`` orthonormal tangents at the nearest points, without gradient."""
        return self._at_feet(queries, frames=True)

    @torch.no_grad()
    def sample(self, n: int, *, seed: int = 0) -> Tensor:
        """``(n, D)`` new points of the manifold, uniform in volume."""
        n, seed = as_integer(n, "n", least=0), as_integer(seed, "seed", least=0)
        with full_precision(self.anchors.device):
            return self(sample_atlas(self._atlas(self.anchors.dtype), n, seed))

    def extra_repr(self) -> str:
        return f"dim={self.dim}, degree={int(self.model[1])}, patches={len(self.anchors)}"

    def _at_feet(self, queries: Array, *, frames: bool) -> Tensor:
        queries = as_real(queries, "queries")
        atlas = self._atlas(torch.promote_types(queries.dtype, self.anchors.dtype))
        ambient, device = self.anchors.shape[1], self.anchors.device
        if queries.shape[-1:] != (ambient,) or queries.device != device:
            raise ValueError(
                f"queries must have shape (..., {ambient}) on {device}, like the samples. Got "
                f"{tuple(queries.shape)} on {queries.device}."
            )
        with full_precision(device):
            asking = arrange(pack(queries.reshape(-1, ambient).to(atlas.extents)), merge=False)
            found = project_sites(atlas, asking.sites)
            if frames:
                live = asking.sites.ids == 0
                feet = replace(asking.sites, points=found).subset(live)
                found = found.new_full((*found.shape, atlas.dim), torch.nan)
                found[live] = frames_at(atlas, feet)
        return found[asking.of_row].view(*queries.shape[:-1], *found.shape[1:])

    def _atlas(self, dtype: torch.dtype) -> Atlas:
        if not (count := len(self.anchors)):
            raise ValueError("This FittedManifold is empty. Pass it points, or load a state_dict.")
        points, polynomials, centroids, extents = (getattr(self, x).to(dtype) for x in _TABLES)
        bounds, backend = self.model.new_tensor([0, count, count]), backend_for(points.device)
        anchors = Sites(points, bounds.new_zeros(count), bounds, count, backend)
        return Atlas(anchors, polynomials, centroids, extents, *self.model.tolist())


def _make_room(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """The number of patches, and their precision, come from the checkpoint."""
    for name in _TABLES:
        if (stored := state.get(prefix + name)) is not None:
            setattr(module, name, torch.empty_like(stored, device=getattr(module, name).device))
