"""Search and fit together."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from torchmanifold._math import chunks, safe_divide, squared_norms
from torchmanifold.fit import Fit, borrow_patches, coefficient_count, fit_patches
from torchmanifold.geometry import segments
from torchmanifold.search import Sites, nearest

_MOST_INDICES = 2**26  # neighbour indices held at once: 256 MB
_LEAST_ANCHORS = 500
_COVERED = 0.7  # of a patch's radius
_OFF_CENTRE = 0.1  # of its radius too
_AT_THE_POINT = ("frames", "form", "normal", "offset")  # the other fields describe a whole patch


class Fitter:
    """Fits patches of one dimension through a set of sites."""

    def __init__(self, sites: Sites, dim: int, overlap: int = 40) -> None:
        self.sites, self.dim = sites, dim
        # Patches that cover each point. Enough that a point is well inside its nearest anchor's.
        self._overlap = overlap * 3 ** min(max(dim - 2, 0), 8)

    def sample(self, counts: Tensor) -> Tensor:
        """Positions of that many sites of each cloud, spread evenly."""
        everything = bool((counts >= self.sites.sizes).all())
        return segments.sample(self.sites, counts, None if everything else self._order)

    def anchors(self, k: Tensor | int) -> Tensor:
        """Positions of enough sites that their patches of ``k`` points overlap well."""
        return self.sample((self._overlap * self.sites.sizes // k).clamp_min(_LEAST_ANCHORS))

    def anchors_for(self, sizes: Tensor) -> Tensor:
        """The same where each site has a size of its own, or 0 if it has no patch."""
        least = _LEAST_ANCHORS / self.sites.bounds.diff()[self.sites.ids].double()
        rates = (self._overlap / sizes.double()).maximum(least).clamp_max(1).where(sizes > 0, 0)
        # Whole numbers keep one cloud's choice independent of the others.
        steps = (rates[self._order] * 2**20).long()
        running = steps.cumsum(0)
        running -= (running - steps)[self.sites.bounds[self.sites.ids]]
        return self._order[running >> 20 > (running - steps) >> 20].sort().values

    def exact(
        self,
        queries: Sites,
        k: int,
        degree: int,
        fields: tuple[str, ...],
        own: Tensor | None = None,
    ) -> Fit:
        """Patches through the ``k`` sites nearest each query, less the site at its ``own``."""
        step = _MOST_INDICES // k
        if queries.ids.shape[0] > step:
            fits = [
                self.exact(
                    queries.subset(rows), k, degree, fields, own if own is None else own[rows]
                )
                for rows in torch.arange(len(queries), device=queries.ids.device).split(step)
            ]
            return {name: torch.cat([fit[name] for fit in fits]) for name in fits[0]}
        index = nearest(self.sites, k, queries)
        if own is not None:
            index.masked_fill_(index == own.int()[:, None], -1)
            index[:, :2] = index[:, :2].where(index[:, :1] >= 0, index[:, :2].flip(1))
        return self.through(index, queries, degree, fields)

    def through(self, index: Tensor, queries: Sites, degree: int, fields: tuple[str, ...]) -> Fit:
        """Patches through given neighbours."""
        return fit_patches(
            self.sites.points,
            index,
            queries.points,
            dim=self.dim,
            degree=degree,
            fields=fields,
            backend=self.sites.backend,
        )

    def shared(
        self,
        queries: Sites,
        k: int,
        degree: int,
        fields: tuple[str, ...],
        own: Tensor | None = None,
    ) -> Fit:
        """The same at a cost that does not grow with ``k``.

        Wide patches overlap, so they are fitted at anchors, and each query reads its nearest.
        """
        if k <= 2.5 * self._overlap:
            return self.exact(queries, k, degree, fields, own)
        anchors = self.anchors(k)
        lenders = anchors[nearest(self.sites.subset(anchors), 1, queries)[:, 0]]
        fit = self.borrowed(lenders, queries, k, degree, (*fields, "radius"), own is not None)

        # Where the density jumps, the nearest anchor's patch may not cover a query.
        distances2 = squared_norms(queries.points - self.sites.points[lenders])
        stray = (fit["radius"] > 0) & (distances2 > (_COVERED * fit["radius"]) ** 2)
        if not stray.any():
            return fit
        alone = self.exact(
            queries.subset(stray), k, degree, fields, own if own is None else own[stray]
        )
        return overwritten({name: fit[name] for name in alone}, stray, alone)

    def borrowed(
        self,
        lenders: Tensor,
        queries: Sites,
        k: int,
        degree: int,
        fields: tuple[str, ...],
        leave_out: bool = False,
    ) -> Fit:
        """The patches of the sites at ``lenders``, each read at its query."""
        needed = torch.zeros_like(self.sites.ids, dtype=torch.bool).index_fill_(0, lenders, True)
        anchors, lenders = needed.nonzero()[:, 0], (needed.cumsum(0) - 1)[lenders]
        whole = tuple(dict.fromkeys(name for name in fields if name not in _AT_THE_POINT))
        centres, kept = self.sites.subset(anchors), ("polynomial", *whole)
        if leave_out:
            lent = self.exact(centres, k, degree, kept, anchors)
        else:
            lent = self.from_feet(centres, k, degree, kept)
        fit = self.read(lent["polynomial"], lenders, queries.points, degree, fields)
        return fit | {name: lent[name][lenders] for name in whole}

    def read(
        self,
        polynomials: Tensor,
        rows: Tensor,
        points: Tensor,
        degree: int,
        fields: tuple[str, ...],
    ) -> Fit:
        """Those fields that depend on where a patch is read."""
        return borrow_patches(
            polynomials,
            rows,
            points,
            dim=self.dim,
            degree=degree,
            fields=tuple(name for name in fields if name in _AT_THE_POINT),
            backend=self.sites.backend,
        )

    def from_feet(self, centres: Sites, k: int, degree: int, fields: tuple[str, ...]) -> Fit:
        """A ball around a point far off the manifold cuts the noise unevenly. Move it on first."""
        fields = tuple(dict.fromkeys((*fields, "offset", "radius")))
        fit = self.exact(centres, k, degree, fields)
        off = squared_norms(fit["offset"]) > (_OFF_CENTRE * fit["radius"]) ** 2
        if not off.any():
            return fit
        feet = replace(centres, points=centres.points + fit["offset"]).subset(off)
        again = self.exact(feet, k, degree, fields)
        moved = off.masked_scatter(off, again["valid"])
        return overwritten(fit, moved, {name: again[name][again["valid"]] for name in fields})

    @cached_property
    def _order(self) -> Tensor:
        return segments.shuffled(self.sites)


def overwritten(fit: Fit, rows: Tensor, new: Fit) -> Fit:
    """``fit`` with these rows of some fields replaced."""
    return fit | {name: fit[name].index_put((rows,), part) for name, part in new.items()}


def farthest_of(sites: Sites, queries: Sites, index: Tensor) -> Tensor:
    """The distance from each query to the farthest site in its row of ``index``."""
    parts = []
    for rows in chunks(index, index.shape[1] * sites.points.shape[1]):
        squared = squared_norms(sites.points[index[rows]] - queries.points[rows, None])
        parts.append(squared.where(index[rows] >= 0, 0).amax(1))
    return torch.cat(parts).sqrt()


def thickness(fit: Fit, dim: int) -> Tensor:
    """The noise over the spread along the tangents. Near 1, a patch is a ball of noise."""
    return safe_divide(noise_variance(fit), fit["eigenvalues"][:, :dim].mean(1)).sqrt()


def shakiness(fit: Fit, dim: int, k: int, degree: int) -> Tensor:
    """The variance of the slopes, over that from ``k`` points spread evenly through the ball.

    It is large where the neighbours lie on too few scan lines to determine the patch.
    """
    odd_terms = ((degree + 1) // 2) ** (2 + 0.45 * dim)  # a fit to the exact factors
    spare = k - coefficient_count(dim, degree)
    return fit["tilt_gain"] * spare / (4 / 3 * dim * (dim + 4) * odd_terms)


def noise_variance(fit: Fit) -> Tensor:
    """The variance of the residuals along one normal direction."""
    return fit["misfit"] * fit["radius"].square()


def rounding_variance(points: Tensor) -> Tensor:
    """Rounding is noise too: at least the variance that it adds to a height at each point."""
    return (torch.finfo(points.dtype).eps / 2 * points).square().sum(1)
