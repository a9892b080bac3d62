"""How a pair of points bounds the reach: Federer's ratio, less what noise could explain."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchmanifold._math import safe_divide, safe_sqrt
from torchmanifold.search.sites import Sites


class PairTest(NamedTuple):
    """What each site needs to rate a partner."""

    frames: Tensor  # (n, D, d)
    normals: Tensor | None  # (n, D), given when D = d + 1: the cheaper description
    cuts: Tensor  # (n,): partners must be farther than this
    foot_variance: Tensor | None = None  # (n,): of the site's position, along one normal
    tilt_variance: Tensor | None = None  # (n,): of one slope of its tangent space
    margin: float = 0.0  # standard errors taken off


def lower_bound(squared: Tensor, variance: Tensor, codimension: int, margin: float) -> Tensor:
    """A length that a noisy normal vector exceeds, from its squared norm. May be negative."""
    return safe_sqrt(squared - (codimension - 1) * variance) - margin * safe_sqrt(variance)


def split_chords(chords: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
    """Squared lengths of ``(..., D)`` chords and of their parts normal to the frames."""
    along = (frames * chords[..., None]).sum(-2, keepdim=True)
    # Subtract the vectors: subtracting their squared lengths would cancel.
    return chords.square().sum(-1), (chords - (frames * along).sum(-1)).square().sum(-1)


def pair_curvature(
    test: PairTest, squared: Tensor, across: Tensor, own: Tensor | slice, other: Tensor | slice
) -> Tensor:
    """1 / the reach that pairs of sites imply, given ``split_chords`` of their chords."""
    if test.foot_variance is None or test.tilt_variance is None:
        return safe_divide(2 * safe_sqrt(across), squared)
    variance = test.foot_variance[own] + test.foot_variance[other]
    variance = variance + (squared - across).clamp_min(0) * test.tilt_variance[own]
    codimension = test.frames.shape[1] - test.frames.shape[2]
    return safe_divide(2 * lower_bound(across, variance, codimension, test.margin), squared)


def query_table(sites: Sites, test: PairTest, asking: Tensor, openings: Tensor) -> Tensor:
    """One row for each asking site, as the tree kernels read it.

    A row is the point, the squared cut and opening, the two variances, and then the normal of a
    hypersurface or else the tangents one after another.
    """
    basis = test.frames.mT.flatten(1) if test.normals is None else test.normals
    zeros = torch.zeros_like(test.cuts)
    variances = [zeros if v is None else v for v in (test.foot_variance, test.tilt_variance)]
    scalars = torch.stack([test.cuts.square(), openings.square(), *variances], 1)
    table = torch.cat([sites.points, scalars, basis], 1)
    return table if len(asking) == len(table) else table[asking]
