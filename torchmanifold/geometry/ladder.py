"""The neighbourhood sizes that an automatic scale chooses among."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from torchmanifold.fit import coefficient_count
from torchmanifold.search import Sites

LARGEST_K = 2200
THIN = 0.5  # a patch whose noise exceeds this share of its spread is a ball of noise


class Scale(NamedTuple):
    """The choice for each cloud, with one more entry for dead sites."""

    degree: Tensor
    rung: Tensor
    lowest: Tensor  # the first rung whose patches are thin
    noise: Tensor  # the variance along one normal direction
    resolved: Tensor  # whether patches are thin at any rung
    spans: Tensor  # whether any neighbourhood spans the dimension
    error: Tensor  # the mean standard error at the chosen rung

    @property
    def sizes(self) -> Tensor:
        return self.rung.new_tensor([size_at(rung) for rung in self.rung.tolist()])

    def where(self, keep: Tensor, other: "Scale") -> "Scale":
        return Scale._make(torch.where(keep, *pair) for pair in zip(self, other, strict=True))


def size_at(rung: int) -> int:
    return 1 + round(6 * 2 ** (rung / 2))


def first_rung(dim: int, degree: int) -> int:
    return next(j for j in itertools.count() if size_at(j) > 1.5 * coefficient_count(dim, degree))


def has_room(sites: Sites, dim: int, degree: int) -> Tensor:
    """Whether each cloud holds the three rungs that the rule needs to compare."""
    return sites.bounds.diff() >= 2 * size_at(first_rung(dim, degree) + 2)
