"""The layout that searches work on: distinct finite points, cloud by cloud, in spatial order."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor


class Layout(NamedTuple):
    """What a backend's ``arrange`` returns. Every tensor but ``bounds`` has one entry a row.

    Shapes never depend on the data, so nothing waits for the device. Rows that are padding, not
    finite or merged leave dead slots at the end: at the origin, in an empty cloud of their own.
    """

    points: Tensor
    ids: Tensor  # the cloud of each site
    bounds: Tensor  # (count + 2,): cloud c holds the sites bounds[c] to bounds[c + 1]
    rows: Tensor  # a row that each site came from
    of_row: Tensor  # the site of each row; a dead slot for padding and non-finite rows


@dataclass(frozen=True)
class Sites:
    """Points grouped by cloud, with near points in near slots."""

    points: Tensor  # (n, D), differentiable
    ids: Tensor
    bounds: Tensor
    longest: int
    backend: str

    def __len__(self) -> int:
        return len(self.points)

    @property
    def count(self) -> int:
        """The number of clouds."""
        return self.bounds.shape[0] - 2

    @property
    def sizes(self) -> Tensor:
        """``(count,)`` live sites in each cloud."""
        return self.bounds[:-1].diff()

    def subset(self, chosen: Tensor) -> "Sites":
        """The sites at ascending positions ``chosen``, or where a mask is true."""
        chosen = chosen.nonzero()[:, 0] if chosen.dtype == torch.bool else chosen.contiguous()
        bounds = torch.searchsorted(chosen, self.bounds)
        return replace(self, points=self.points[chosen], ids=self.ids[chosen], bounds=bounds)


class Arranged(NamedTuple):
    sites: Sites
    rows: Tensor  # a row that each site came from
    of_row: Tensor  # the site of each row


def compact(points: Tensor, ids: Tensor, count: int, order: Tensor, merge: bool) -> Layout:
    """Finish a layout from an ``order`` that groups rows by id and puts copies side by side."""
    slots = len(points)
    points, ids = points[order], ids[order]
    live = first = ids < count
    if merge:
        first = live.clone()
        first[1:] &= (points[1:] != points[:-1]).any(1) | (ids[1:] != ids[:-1])
    running = first.cumsum(0)
    position = torch.searchsorted(running, torch.arange(1, slots + 1, device=ids.device))
    dead = position == slots
    position = position.clamp_max_(slots - 1)
    ids = ids[position].masked_fill_(dead, count)
    clouds = torch.arange(count + 2, device=ids.device).clamp_max_(count)
    return Layout(
        points[position].masked_fill_(dead[:, None], 0),
        ids,
        torch.searchsorted(ids, clouds),
        order[position],
        torch.empty_like(order).scatter_(0, order, torch.where(live, running - 1, slots - 1)),
    )
