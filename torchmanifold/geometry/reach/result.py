"""From bounds on 1 / reach at single points to the reach of each cloud."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchmanifold._cloud import Cloud
from torchmanifold._math import safe_divide, take_or
from torchmanifold.geometry import segments
from torchmanifold.geometry.curvature import evaluate, steepest_direction
from torchmanifold.geometry.reach.doubts import MESSAGES, Doubt
from torchmanifold.search import (
    PairTest,
    Sites,
    pair_curvature,
    split_chords,
)

_HEAD_ON = 0.8  # a bottleneck's chord is at least this share of twice the reach


@dataclass(frozen=True, eq=False, repr=False)
class Reach:
    """What ``estimate_reach`` found, for points of shape ``(..., N, D)``.

    Attributes:
        value: ``(...)`` reach of each cloud: infinite if it is flat, NaN with no valid point.
        local: ``(..., N)`` reach as seen from each point. Its minimum is ``value``.
        pair: ``(..., 2)`` indices of the witnesses. They are one point twice if its curvature
            gave the value, and -1 if the value is not finite.
        centre: ``(..., D)`` of the ball of radius ``value`` that touches the first witness, a
            point of the medial axis. It has no gradient, and is NaN if the value is not finite.
        is_bottleneck: ``(...)`` whether two sheets that face each other set the reach, and not
            curvature.
        resolved: ``(...)`` whether the sample supports the value.
        message: Why not, or an empty string.
    """

    value: Tensor
    local: Tensor
    pair: Tensor
    centre: Tensor
    is_bottleneck: Tensor
    resolved: Tensor
    _doubts: Tensor

    @property
    def message(self) -> str:
        return "; ".join(MESSAGES[code] for code in self._doubts.unique().tolist() if code)

    def __repr__(self) -> str:
        note = f", unresolved: {self.message}" if self.message else ""
        if self.value.ndim:
            return f"Reach(value={self.value.detach()}{note})"
        cause = "a bottleneck" if self.is_bottleneck else "curvature"
        witness = f", set by {cause} at {self.pair.tolist()}" if self.value.isfinite() else ""
        return f"Reach(value={self.value.item():.4g}{witness}{note})"


class Bounds(NamedTuple):
    """Lower bounds on 1 / reach at some anchors."""

    anchors: Sites
    rows: Tensor  # of the anchors
    of_row: Tensor  # the anchor that speaks for each row, or -1
    bending: Tensor  # from the anchor's own curvature
    facing: Tensor  # from its best partner
    partner: Tensor
    doubts: Tensor  # for each cloud
    frames: Tensor
    form: Tensor | None = None


def facing_bound(anchors: Sites, test: PairTest, partner: Tensor) -> Tensor:
    other = partner.clamp_min(0)
    chords = (anchors.points[other] - anchors.points).where(partner[:, None] >= 0, 0)
    squared, across = split_chords(chords, test.frames)
    return pair_curvature(test, squared, across, slice(None), other).clamp_min(0)


def summarise(cloud: Cloud, bounds: Bounds) -> Reach:
    anchors, dtype = bounds.anchors, cloud.points.dtype

    tightness = torch.maximum(bounds.bending, bounds.facing)
    local = safe_divide(1, tightness).where(tightness > 0, torch.inf)
    last = (anchors.bounds[1:-1] - 1).where(anchors.sizes > 0, -1)
    winner = take_or(segments.ranking(anchors, tightness), last, -1)
    value = take_or(local, winner, torch.nan)

    own = torch.arange(len(anchors), device=winner.device)
    other = bounds.partner.where(bounds.facing > bounds.bending, own)
    pair = torch.stack(
        [take_or(bounds.rows, winner, -1), take_or(bounds.rows[other], winner, -1)], 1
    )
    pair = cloud.caller_index(pair.where(value.isfinite()[:, None], -1))
    chord = take_or((anchors.points[other] - anchors.points).norm(dim=1), winner, 0)
    # Where curvature comes as close, as on a sphere, it is named as the cause.
    clear = segments.largest(anchors, bounds.bending)[:-1] * value < 0.98
    is_bottleneck = clear & (chord > _HEAD_ON * 2 * value)

    doubts = bounds.doubts.where(winner >= 0, Doubt.NO_PATCH)
    return Reach(
        cloud.per_cloud(value.to(dtype)),
        cloud.per_row(take_or(local, bounds.of_row, torch.nan).to(dtype)),
        cloud.per_cloud(pair),
        cloud.per_cloud(_centres(bounds, winner, other, value).to(dtype)),
        cloud.per_cloud(is_bottleneck),
        cloud.per_cloud(doubts == Doubt.NONE),
        cloud.per_cloud(doubts),
    )


@torch.no_grad()
def _centres(bounds: Bounds, winner: Tensor, other: Tensor, value: Tensor) -> Tensor:
    """Along the normal towards the partner or, without one, towards the sharpest bend."""
    points, found = bounds.anchors.points, value.isfinite()
    own = winner[found]
    frames, chords = bounds.frames[own], points[other[own]] - points[own]
    inward = chords - (frames * (frames * chords[..., None]).sum(1)[:, None]).sum(2)
    if bounds.form is not None:
        u = steepest_direction(bounds.form[own], None, bounds.anchors.backend)
        inward = inward.where((other[own] != own)[:, None], evaluate(bounds.form[own], u, u))
    centres = points.new_full((len(value), points.shape[1]), torch.nan)
    centres[found] = points[own] + inward * (value[found] / inward.norm(dim=1))[:, None]
    return centres
