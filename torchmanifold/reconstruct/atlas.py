"""Polynomial patches that cover a manifold, and the partition of unity that blends them."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchmanifold._math import chunks, safe_divide, safe_sqrt, squared_norms
from torchmanifold.fit import Fit, borrow_patches
from torchmanifold.search import Sites, nearest

_MASS = 2.0  # of the unscaled weights at every point; in a plane, about six patches share it
_NEWTON_STEPS = 5
_ROOMY = 1.5


class Blend(NamedTuple):
    """The patches with weight at some queries, one entry for each such pair."""

    queries: Tensor
    patches: Tensor
    weights: Tensor  # they sum to 1 for each query

    def mean(self, values: Tensor, count: int) -> Tensor:
        """The weighted mean of the pairs' values, for each of ``count`` queries."""
        weighted = values * self.weights.view(-1, *[1] * (values.ndim - 1))
        return values.new_zeros(count, *values.shape[1:]).index_add(0, self.queries, weighted)


@dataclass(frozen=True)
class Atlas:
    """One row for each patch."""

    anchors: Sites  # a point on the patch, around which it has weight
    polynomials: Tensor
    centroids: Tensor  # with `extents`, a ball that the anchors around it fill
    extents: Tensor
    dim: int
    degree: int

    def read(self, patches: Tensor, points: Tensor, *fields: str) -> Fit:
        return borrow_patches(
            self.polynomials,
            patches,
            points,
            dim=self.dim,
            degree=self.degree,
            fields=fields,
            backend=self.anchors.backend,
        )

    def check_covers(self) -> None:
        if not len(self.anchors):
            raise ValueError(
                f"No point has neighbours that determine a patch of dim={self.dim}. "
                "Lower dim, raise k, or pass more points."
            )

    def around(self, queries: Sites) -> Tensor:
        """The patches that may have weight at each query."""
        return nearest(self.anchors, candidates(self.dim), queries)

    def blend(self, points: Tensor, index: Tensor) -> Blend:
        """Weights ``(1 - r^2 / R^2)^2``, with the R at each point that makes their sum constant.

        R follows the density of the anchors, and is smooth where a distance to the k-th is not.
        """
        anchors = self.anchors.points
        with torch.no_grad():
            near = anchors.index_select(0, index.flatten().clamp_min(0)).view(*index.shape, -1)
            squared = squared_norms(near.sub_(points[:, None])).masked_fill_(index < 0, torch.nan)
            outermost, last = squared.max(1)  # NaN where the cloud has no more anchors
            squared = squared.nan_to_num_(torch.finfo(squared.dtype).max ** 0.5)
            sharpness = least = safe_divide(1, outermost)
            for _ in range(_NEWTON_STEPS):
                closeness = (1 - squared * sharpness[:, None]).clamp_min_(0) * (index >= 0)
                sums = (closeness * closeness).sum(1), (closeness * squared).sum(1)
                sharpness = (sharpness + _newton_step(*sums)).maximum(least)
            rows, slots = ((squared * sharpness[:, None] < 1) & (index >= 0)).nonzero().unbind(1)
            patches = index[rows, slots].long()

        def totals(values: Tensor) -> Tensor:
            return values.new_zeros(len(points)).index_add(0, rows, values)

        # One more step gives R its derivative.
        squared = squared_norms(anchors.index_select(0, patches) - points.index_select(0, rows))
        closeness = 1 - squared * sharpness[rows]
        sharpness = sharpness + _newton_step(totals(closeness**2), totals(closeness * squared))
        outermost = squared_norms(anchors[index.gather(1, last[:, None])[:, 0]] - points)
        sharpness = sharpness.maximum(safe_divide(1, outermost.where(least > 0, 0)))
        weights = (1 - squared * sharpness[rows]).clamp_min(0).square()
        # A small patch says little about a point far outside it, however few others are near.
        weights = weights / (1 + safe_divide(squared, self.extents[patches].square()) ** 3)
        return Blend(rows, patches, safe_divide(weights, totals(weights)[rows]))


def _newton_step(mass: Tensor, slope: Tensor) -> Tensor:
    """In 1 / R^2, on the root of the mass, which is nearly linear in it."""
    return safe_divide(mass - safe_sqrt(_MASS * mass), slope)


def candidates(dim: int) -> int:
    """Enough anchors that the weights nearly always vanish before the last."""
    return 3 * (dim + 2) * (dim + 4) // 4


def balls(anchors: Sites, dim: int) -> tuple[Tensor, Tensor]:
    """The centres and radii of balls with the mean and the variance of each anchor's neighbours."""
    # Along a curve, random gaps are wide, and a ball must see across them.
    index, centroids, radii2 = nearest(anchors, max(candidates(dim), 36 // dim)), [], []
    for rows in chunks(index, index.shape[1] * anchors.points.shape[1]):
        present = (index[rows] >= 0).to(anchors.points.dtype)
        shares = present / present.sum(1, keepdim=True)
        offsets = anchors.points[index[rows]] - anchors.points[rows, None]
        mean = (shares[..., None] * offsets).sum(1)
        centroids.append(anchors.points[rows] + mean)
        variances = (shares * squared_norms(offsets - mean[:, None])).sum(1)
        # Beside a dense region all the neighbours lie to one side, and must not exclude the anchor.
        radii2.append(((dim + 2) / dim * variances).maximum(_ROOMY**2 * squared_norms(mean)))
    return torch.cat(centroids), safe_sqrt(torch.cat(radii2))
