"""Tell a manifold from the clutter around it, by Aamari and Levrard's iterated slab counts."""

from dataclasses import replace

import torch
from torch import Tensor

from torchmanifold._cloud import Array, full_precision, pack
from torchmanifold._math import squared_norms, take_or
from torchmanifold.fit import coefficient_count
from torchmanifold.geometry import segments
from torchmanifold.geometry.checks import check_dim, check_shape
from torchmanifold.geometry.patches import Fitter, farthest_of, rounding_variance
from torchmanifold.reconstruct.slabs import Slabs, is_manifold, slab_widths, stretch
from torchmanifold.search import Sites, arrange, nearest, split_chords

_REFITS = 2
_NOISE = 6.0  # median distances from the surface: four standard deviations of a Gaussian
_HUGGING = 0.05  # patch radii: no sample can tell a point this near from the surface
_VOUCHERS, _WITNESSES = 8, 64
_STRAYS = 0.1  # of the witnesses, or of the whole cloud, show that there is clutter


@torch.no_grad()
def declutter(
    points: Array, dim: int, *, mask: Array | None = None, batch: Array | None = None
) -> Tensor:
    """Which points lie on the manifold, among clutter that fills the space around it.

    A thin slab around a point of the manifold holds most of its neighbours, and one around clutter
    few. Counts are shares of the nearest points, so the density may vary. The slab then shrinks
    to the noise that it finds.

    Args:
        points: ``(..., N, D)``, or ``(N, D)`` with ``batch``.
        dim: The manifold's dimension.
        mask: ``(..., N)``, true for real points.
        batch: ``(N,)`` cloud of each point.

    Returns:
        ``(..., N)`` booleans. A cloud that is too small, or shows no manifold, is kept whole.

    Examples:
        >>> messy = tm.datasets.sphere(3000).with_clutter(0.5).points
        >>> bool((messy[tm.declutter(messy, 2)].norm(dim=1) - 1).abs().max() < 0.05)
        True
    """
    cloud = pack(points, mask, batch)
    check_shape(cloud)
    dim = check_dim(dim, cloud.ambient)
    k = max(16 * dim, 4 * coefficient_count(dim, 2))
    with full_precision(cloud.points.device):
        arranged = arrange(cloud)
        sites = arranged.sites
        kept = sites.ids < sites.count
        widths = slab_widths(sites, dim, k)[0][sites.ids]
        for width in widths[widths > 0].unique().tolist():
            kept[widths == width] = _judge(sites.subset(widths == width), dim, k, width)
    return cloud.per_row(kept[arranged.of_row])


def _judge(sites: Sites, dim: int, k: int, width: int) -> Tensor:
    slabs = Slabs(sites, sites, dim, k, width)
    core = slabs.core()
    shown = (segments.total(sites, core.long()) > 0)[sites.ids]
    if core.equal(shown):
        return torch.ones_like(core)
    members = sites.subset(core)
    closest = nearest(members, 1, sites)
    beside = farthest_of(members, sites, closest) <= take_or(slabs.radii[core], closest[:, 0], -1)
    kept = _within_noise(sites, core, beside, slabs.radii, dim, k, width)
    if width > 1:  # slabs that suit the dense parts are too wide for a sparse one
        kept[~kept] = is_manifold(sites.subset(~kept), dim, k)

    # Edges, thin walls and the tails of the noise miss too, but have no strays around them.
    missed = sites.subset(~kept)
    sparse, stray = (~core[~kept] & x for x in _plainly_clutter(slabs, core, ~kept, dim, k))
    index = nearest(missed, _WITNESSES)

    def surrounded(by: Tensor) -> Tensor:
        return (by[index] & (index >= 0)).sum(1) > _STRAYS * (index >= 0).sum(1)

    # Dense points far from the core are a part too rough for slabs.
    cluttered = surrounded(stray) & beside[~kept]
    everywhere = segments.total(missed, sparse.long()) > _STRAYS * sites.bounds.diff()
    cluttered |= everywhere[missed.ids] & (surrounded(sparse) | (width == 1))
    return kept.masked_scatter(~kept, ~cluttered & ~stray) | ~shown


def _plainly_clutter(
    slabs: Slabs, core: Tensor, judged: Tensor, dim: int, k: int
) -> tuple[Tensor, Tensor]:
    """In no tangent space of the core nearby, and sparser: up close, and also in slabs."""
    members, asked = slabs.queries.subset(core), slabs.queries.subset(judged)
    index = nearest(members, k, asked)
    usual, close = (segments.around(radii[core], index) for radii in (slabs.radii, slabs.fine))
    # Noise that needs wide slabs fills more dimensions up close.
    sparse = (usual > 0) & (slabs.fine[judged] > stretch(dim + slabs.wide, k) * close)
    frames = slabs.frames[core]
    for member in nearest(members, _VOUCHERS, asked).T:
        across = split_chords(asked.points - members.points[member], frames[member])[1]
        sparse &= (member < 0) | (across > (_HUGGING * usual) ** 2)
    return sparse, sparse & (slabs.radii[judged] > stretch(dim, k) * usual)


def _within_noise(
    sites: Sites, core: Tensor, beside: Tensor, radii: Tensor, dim: int, k: int, width: int
) -> Tensor:
    """The points beside the core that are as near to its surface as the core itself."""
    asked, kept = sites.subset(beside), core.clone()
    floor = (_HUGGING * radii[beside]) ** 2 / width ** (2 / dim) + rounding_variance(asked.points)
    for _ in range(_REFITS):
        fitter, own = Fitter(sites.subset(kept), dim), (kept.cumsum(0) - 1).where(kept, -1)
        fit = fitter.shared(asked, k * width, 2, ("offset",), own[beside])
        squared = squared_norms(fit["offset"]).where(fit["valid"], torch.nan)
        # Among feet, the points of a thick layer have neighbours from all its heights.
        feet = replace(asked, points=asked.points + fit["offset"])
        index = nearest(feet.subset(kept[beside]), 2 * k, feet)
        usual = segments.around(squared[kept[beside]], index)
        near = squared <= (_NOISE**2 * usual).maximum(floor)
        kept[beside] = near.where(fit["valid"], kept[beside])
    return kept
