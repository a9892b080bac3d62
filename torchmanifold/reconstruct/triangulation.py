"""From samples to a mesh: denoise, thin to a net, and join the stars of its vertices."""

from dataclasses import replace

import torch
from numpy import ndarray
from torch import Tensor

from torchmanifold._cloud import Array, check_amount, full_precision, pack_one
from torchmanifold._math import squared_norms
from torchmanifold.geometry.dimension import resolve_dim
from torchmanifold.reconstruct.atlas import Atlas
from torchmanifold.reconstruct.cover import fit_atlas
from torchmanifold.reconstruct.mesh import Mesh, label_rows, oriented
from torchmanifold.reconstruct.projection import frames_at, project_sites
from torchmanifold.search import Sites, arrange, knn, nearest, thin

MAX_MESH_DIMENSION = 5  # a vertex then lies in about a thousand simplices
_HOLE = 24  # random samples leave no gap that would hold this many
_TURN = 0.25  # radians along an edge, at most, with the default spacing


def triangulate(points: Array, dim: int | None = None, *, spacing: float | None = None) -> Mesh:
    """The tangential Delaunay complex of Boissonnat and Ghosh, on the denoised points.

    Gaps that are too wide for the sampling to explain stay open, and so do boundaries. Clutter
    should go first, by ``declutter``.

    Args:
        points: ``(N, D)``.
        dim: The manifold's dimension, up to 5. Found from the data by default.
        spacing: The least distance between vertices. By default a few times that between samples,
            which gives well-shaped simplices. 0 keeps every distinct point.

    Examples:
        >>> mesh = tm.triangulate(tm.datasets.torus(5000).with_gaussian_noise(0.01).points)
        >>> mesh.euler_characteristic, len(mesh.boundary), len(mesh.inconsistent)
        (0, 0, 0)
    """
    cloud = pack_one(points, "triangulate")
    if spacing is not None:
        check_amount(spacing, "spacing")
    with full_precision(cloud.points.device):
        samples = arrange(cloud)
        dim = resolve_dim(cloud, samples.sites, dim)
        if dim > MAX_MESH_DIMENSION:
            raise ValueError(
                f"dim is {dim}; the limit for a mesh is {MAX_MESH_DIMENSION}, since simplices "
                "multiply with it. Use nn.FittedManifold instead."
            )
        atlas = fit_atlas(samples.sites, dim, None, None)
        atlas.check_covers()
        denoised = project_sites(atlas, samples.sites)[samples.of_row]
        with torch.no_grad():
            feet = arrange(replace(cloud, points=denoised.detach()))
            live = feet.sites.subset(feet.sites.ids == 0)
            gaps = knn(live.points, min(_HOLE, len(live))).distances
            spacing = _default_spacing(atlas, gaps) if spacing is None else float(spacing)
            chosen = (thin(feet, len(live), spacing) >= 0) if spacing else feet.sites.ids == 0
            limits = spacing + gaps[chosen[: len(live)], -1]
            agreed, disputed = _simplices(atlas, feet.sites.subset(chosen), limits)
            index, order = feet.rows[chosen].sort()
            agreed, disputed = (order.argsort()[x].sort(1).values for x in (agreed, disputed))
        vertices = denoised[index]
        return Mesh(vertices, oriented(agreed, vertices), index, disputed, spacing)


def _default_spacing(atlas: Atlas, gaps: Tensor) -> float:
    """Wide enough to be even over most of the volume, and fine enough to follow the curvature."""
    radii = gaps[:, min(atlas.dim + 1, gaps.shape[1] - 1)].double().sort().values
    # The widest few are outliers, whose volumes would outweigh the rest.
    volumes = (
        radii.clamp_max(radii[len(radii) * 995 // 1000]).div(radii[-1]).pow(atlas.dim).cumsum(0)
    )
    typical = radii[torch.searchsorted(volumes, 0.6 * volumes[-1])]
    patches = torch.arange(len(atlas.anchors), device=gaps.device)
    bends = squared_norms(atlas.read(patches, atlas.anchors.points, "form")["form"].flatten(1))
    return float(typical.clamp_max(_TURN / bends.sort().values[len(bends) * 9 // 10].sqrt()))


def _simplices(atlas: Atlas, net: Sites, limits: Tensor) -> tuple[Tensor, Tensor]:
    """Those that are in the stars of all their vertices, and those that are in some."""
    from torchmanifold.reconstruct.repair import agreeing_stars  # Numba takes a moment to load

    dim, count = atlas.dim, len(net)
    if count <= dim + 1:
        raise ValueError(f"This spacing leaves {count} vertices, too few for a mesh. Lower it.")

    def nearest_others(vertices: ndarray, k: int) -> ndarray:
        queries = None if len(vertices) == count else net.points[torch.from_numpy(vertices)]
        return knn(net.points, k + 1, queries=queries).indices[:, 1:].int().cpu().numpy()

    # Beside a dense region, a sparse vertex's own neighbours understate its gaps.
    limits = limits[nearest(net, min(4 * dim, count))].amax(1)
    parts = net.points, frames_at(atlas, net).mT, limits.double().square()
    # The repair is sequential, so the stars are built on the CPU for every device.
    points, frames, limits2 = (part.double().cpu().contiguous().numpy() for part in parts)
    stars = agreeing_stars(points, frames, limits2, nearest_others)
    others, sizes = (torch.from_numpy(part) for part in stars)
    own, slots = (torch.arange(others.shape[1]) < sizes[:, None]).nonzero().unbind(1)
    claims = torch.cat([own[:, None], others[own, slots]], 1).to(net.ids.device).sort(1).values
    labels = label_rows(claims)
    votes = labels.bincount()
    simplices = claims.new_empty(len(votes), dim + 1).index_copy_(0, labels, claims)
    return simplices[votes > dim], simplices[votes <= dim]
