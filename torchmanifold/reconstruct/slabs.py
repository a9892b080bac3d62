"""Slab counts: the share of a ball's points that lie near one surface through its centre."""

from functools import cached_property

import torch
from torch import Tensor

from torchmanifold._math import chunks, matmul, safe_divide, squared_norms
from torchmanifold.geometry import segments
from torchmanifold.geometry.patches import Fitter, farthest_of
from torchmanifold.search import Sites, nearest

_HALF_THICKNESS = 0.2  # of a slab, in its radii
_SURE = 0.75  # a slab that holds this share of its ball is on the manifold, whatever the others do
_FULL = 0.65  # the median share, in a cloud without clutter
_FEW = 0.15  # of a cloud
_RECOUNTS = 4
_WIDTHS = (2, 4, 8, 16, 32, 64, 128, 256, 512)  # times as many points in a ball, for heavy noise
_COUNTED = 64  # of a wide ball's points: fewer would lose whole stretches by chance
_PROBES = 300
_SPARSE = 3.4  # standard errors of a ball's radius


class Slabs:
    """The balls of ``k * width`` sites around some queries. A wide one counts a sample."""

    def __init__(self, sites: Sites, queries: Sites, dim: int, k: int, width: int) -> None:
        self.size = min(k * width, max(k, _COUNTED))
        counts = (sites.sizes * self.size // (k * width)).clamp_min(self.size)
        spatial = torch.arange(len(sites), device=counts.device)  # more even than a random draw
        self.counted, self.queries = segments.sample(sites, counts, spatial), queries
        self._fitter = Fitter(sites if width == 1 else sites.subset(self.counted), dim)
        self._index = nearest(self._fitter.sites, self.size, queries)
        self.radii = farthest_of(self._fitter.sites, queries, self._index)
        self.wide, self._k = width > 1, k

    @cached_property
    def fine(self) -> Tensor:
        """The radii of balls of width 1."""
        sites = self.queries
        return farthest_of(sites, sites, nearest(sites, self._k)) if self.wide else self.radii

    def core(self) -> Tensor:
        """The sites with full slabs, where the queries are all the sites."""
        sites, chance = self.queries, 1.5 * _HALF_THICKNESS  # of a ball in space, or less
        lowest = chance + (2.5 + 0.5 * self.wide) * (chance * (1 - chance) / self.size) ** 0.5

        def cuts(shares: Tensor, least: float, most: float) -> Tensor:
            return _thresholds(sites, shares, self.size).clamp(least, most)[sites.ids]

        shares = self.shares()
        core = shares >= cuts(shares, lowest, _SURE)
        if self.wide:  # a wide ball in the clutter can owe its slab to the manifold nearby
            usual = segments.around(self.fine[self.counted], self._index)
            core &= self.fine < stretch(self._fitter.dim + 1, self._k) * usual
        # Later rounds count only the survivors, whose tangents are sharper.
        for _ in range(_RECOUNTS):
            if core.all():
                break
            shares, before = self.shares(core), core
            core = core & (shares >= (chance if self.wide else cuts(shares, chance, lowest)))
            if core.equal(before):
                break
        # A few slabs that are barely full are chance, and no manifold.
        sure, found = (segments.total(sites, x.long()) for x in (core & (shares >= _SURE), core))
        return core & ((sure >= self._k) | (found > _FEW * sites.bounds.diff()))[sites.ids]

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


def slab_widths(sites: Sites, dim: int, k: int) -> tuple[Tensor, Tensor]:
    """For each cloud, the smallest slabs that hold its noise, and the best median share of any.

    Both are 0 if it is too small to judge.
    """
    probes = sites.subset(segments.sample(sites, torch.full_like(sites.sizes, _PROBES)))
    sizes, largest = sites.bounds.diff(), int(sites.bounds.diff().max())
    widths = [1, *(width for width in _WIDTHS if 2 * k * width <= largest)]
    scores, medians = [], []
    for width in widths:
        allowed = (2 * k * width <= sizes) | (width == 1)
        shares = Slabs(sites, probes, dim, k, width).shares() * allowed[probes.ids]
        # A high power speaks for the fullest slabs, which are the manifold's.
        scores.append(segments.total(probes, shares**4))
        medians.append(segments.median(probes, shares, shares >= 0))
    table, judged = torch.stack(scores, 1), sizes >= 2 * k
    first = (table >= 0.9 * table.amax(1, keepdim=True)).long().argmax(1)
    return sizes.new_tensor(widths)[first] * judged, torch.stack(medians).amax(0) * judged


def is_manifold(sites: Sites, dim: int, k: int) -> Tensor:
    """At each site, whether most of its cloud lies in full slabs."""
    return (slab_widths(sites, dim, k)[1] > _FULL)[sites.ids]


def stretch(dim: int, k: int) -> float:
    """More than chance stretches the radius of a ball of ``k`` points."""
    return 1 + _SPARSE / (dim * k**0.5)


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
