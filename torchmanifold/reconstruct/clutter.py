"""Tell a manifold from the clutter around it, by Aamari and Levrard's iterated slab counts."""

from dataclasses import replace

import torch
from torch import Tensor

from torchmanifold._cloud import Array, full_precision, pack
from torchmanifold._math import chunks, matmul, safe_divide, squared_norms, take_or
from torchmanifold.fit import coefficient_count
from torchmanifold.geometry import segments
from torchmanifold.geometry.checks import check_dim, check_shape
from torchmanifold.geometry.patches import Fitter, farthest_of, rounding_variance
from torchmanifold.search import Sites, arrange, nearest, split_chords

_HALF_THICKNESS = 0.2  # of a slab, in its radii
_SURE = 0.75  # a slab that holds this share of its ball is on the manifold, whatever the others do
_RECOUNTS, _REFITS = 4, 2
_WIDTHS = (2, 4, 8, 16, 32, 64)  # times as many points in a slab's ball, for heavy noise
_PROBES = 300
_NOISE = 6.0  # median distances from the surface: four standard deviations of a Gaussian
_HUGGING = 0.05  # patch radii: no sample can tell a point this near from the surface
_SPARSE = 3.4  # standard errors of a ball's radius, above those on the manifold nearby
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
        widths = _slab_widths(sites, dim, k)[sites.ids]
        for width in widths[widths > 0].unique().tolist():
            kept[widths == width] = _judge(sites.subset(widths == width), dim, k, width)
    return cloud.per_row(kept[arranged.of_row])


class _Slabs:
    """The balls around some queries. One ``width`` times as large counts one site in ``width``."""

    def __init__(self, sites: Sites, queries: Sites, dim: int, k: int, width: int) -> None:
        self.counted = segments.sample(sites, (sites.sizes // width).clamp_min(k))
        self.queries = queries
        self._fitter = Fitter(sites if width == 1 else sites.subset(self.counted), dim)
        self._index = nearest(self._fitter.sites, k, queries)
        self.radii = farthest_of(self._fitter.sites, queries, self._index)

    def shares(self, survivors: Tensor | None = None) -> Tensor:
        """Of each ball, the survivors in a slab through its centre, bent like their quadric."""
        index, points, k = self._index, self._fitter.sites.points, self._index.shape[1]
        if survivors is not None:
            index = index.where(survivors[self.counted][index], -1)
            index = index.sort(1, descending=True).values  # a fit wants a real neighbour first
        fit, counts = self._fitter.through(index, self.queries, 2, ("frames", "form")), []
        for rows in chunks(index, k * max(points.shape[1], self._fitter.dim**2)):
            near = points.index_select(0, index[rows].flatten().clamp_min(0))
            offsets = near.view(-1, k, points.shape[1]) - self.queries.points[rows, None]
            along = matmul(offsets, fit["frames"][rows])
            products = (along[..., None] * along[:, :, None]).flatten(2)
            offsets -= matmul(along, fit["frames"][rows].mT)
            offsets -= matmul(products, fit["form"][rows].flatten(1, 2) / 2)
            inside = squared_norms(offsets) < (_HALF_THICKNESS * self.radii[rows, None]) ** 2
            counts.append((inside & (index[rows] >= 0)).sum(1))
        self.frames = fit["frames"]
        return torch.cat(counts) * fit["valid"] / k


def _slab_widths(sites: Sites, dim: int, k: int) -> Tensor:
    """For each cloud, the smallest slabs that hold its noise, or 0 if it is too small to judge."""
    probes = sites.subset(segments.sample(sites, torch.full_like(sites.sizes, _PROBES)))
    sizes, largest = sites.bounds.diff(), int(sites.bounds.diff().max())
    widths = [1, *(width for width in _WIDTHS if 4 * k * width <= largest)]
    scores = []
    for width in widths:
        # A high power speaks for the fullest slabs, which are the manifold's.
        powers = _Slabs(sites, probes, dim, k, width).shares() ** 4
        scores.append(segments.total(probes, powers) * ((4 * k * width <= sizes) | (width == 1)))
    table = torch.stack(scores, 1)
    first = (table >= 0.9 * table.amax(1, keepdim=True)).long().argmax(1)
    return sizes.new_tensor(widths)[first] * (sizes >= 2 * k)


def _judge(sites: Sites, dim: int, k: int, width: int) -> Tensor:
    slabs = _Slabs(sites, sites, dim, k, width)
    chance = 1.5 * _HALF_THICKNESS  # a slab's share of a ball in space, and more than in most
    shares, lowest = slabs.shares(), chance + 2.5 * (chance * (1 - chance) / k) ** 0.5
    core = shares >= _thresholds(sites, shares, k).clamp(lowest, _SURE)[sites.ids]
    # Later rounds count only the survivors, whose tangents are sharper.
    for _ in range(_RECOUNTS):
        if core.all():
            return core
        shares, before = slabs.shares(core), core
        core = core & (shares >= _thresholds(sites, shares, k).clamp(chance, lowest)[sites.ids])
        if core.equal(before):
            break
    if not core.any():
        return ~core
    members = sites.subset(core)
    closest = nearest(members, 1, sites)
    beside = farthest_of(members, sites, closest) <= take_or(slabs.radii[core], closest[:, 0], -1)
    kept = _within_noise(sites, core, beside, slabs.radii, dim, k, width)

    # Edges, thin walls and the tails of the noise miss too, but have no strays around them.
    missed = sites.subset(~kept)
    stray = ~core[~kept] & _plainly_clutter(slabs, core, ~kept, k)
    index = nearest(missed, _WITNESSES)
    cluttered = (stray[index] & (index >= 0)).sum(1) > _STRAYS * (index >= 0).sum(1)
    cluttered &= beside[~kept]  # dense points far from the core are a part too rough for slabs
    cluttered |= (segments.total(missed, stray.long()) > _STRAYS * sites.bounds.diff())[missed.ids]
    return kept.masked_scatter(~kept, ~cluttered & ~stray)


def _plainly_clutter(slabs: _Slabs, core: Tensor, judged: Tensor, k: int) -> Tensor:
    """Sparser than the core nearby, and in none of its nearest tangent spaces."""
    members, asked = slabs.queries.subset(core), slabs.queries.subset(judged)
    index, wider = nearest(members, k, asked), 1 + _SPARSE / (slabs.frames.shape[2] * k**0.5)
    usual = segments.around(slabs.radii[core], index)
    stray = (usual > 0) & (slabs.radii[judged] > wider * usual)
    if len(slabs.counted) < len(core):  # wide balls also swell and shrink with the shape
        radii = farthest_of(slabs.queries, slabs.queries, nearest(slabs.queries, k))
        stray &= radii[judged] > wider * segments.around(radii[core], index)
    frames = slabs.frames[core]
    for member in nearest(members, _VOUCHERS, asked).T:
        across = split_chords(asked.points - members.points[member], frames[member])[1]
        stray &= (member < 0) | (across > (_HUGGING * usual) ** 2)
    return stray


def _thresholds(sites: Sites, shares: Tensor, k: int) -> Tensor:
    """Otsu's cut between each cloud's low and high shares."""
    levels = torch.arange(k + 1, device=shares.device, dtype=torch.float64) / k
    counts = levels.new_zeros(sites.count + 1, k + 1)
    counts.index_put_(
        (sites.ids, (shares * k).round().long()), counts.new_ones(()), accumulate=True
    )
    below, sums = counts.cumsum(1), (counts * levels).cumsum(1)
    gap = sums * below[:, -1:] - below * sums[:, -1:]
    cuts = safe_divide(gap.square(), below * (below[:, -1:] - below)).argmax(1)
    return (cuts + 0.5) / k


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
