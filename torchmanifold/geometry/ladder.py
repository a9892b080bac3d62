"""The neighbourhood sizes that an automatic scale chooses among."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from torchmanifold.fit import coefficient_count

LARGEST_K = 2200
DOUBLING = 4  # rungs
SHAKY = 4.0  # see `shakiness`
THIN = 0.5  # a patch whose noise exceeds this share of its spread is a ball of noise


class Scale(NamedTuple):
    """The choice for each cloud, with one more entry for dead sites."""

    degree: Tensor
    rung: Tensor
    lowest: Tensor  # the rung below which patches are not sound
    noise: Tensor  # the variance along one normal direction
    resolved: Tensor  # whether patches are sound at any rung
    spans: Tensor  # whether any neighbourhood spans the dimension
    risk: Tensor  # the expected error at the chosen rung; infinite if it is unknown

    @property
    def sizes(self) -> Tensor:
        return self.rung.new_tensor([size_at(rung) for rung in self.rung.tolist()])

    def where(self, keep: Tensor, other: "Scale") -> "Scale":
        return Scale._make(torch.where(keep, *pair) for pair in zip(self, other, strict=True))


def size_at(rung: int) -> int:
    return 1 + round(6 * 2 ** (rung / DOUBLING))


def stride(dim: int) -> int:
    """Rungs from one trial to the next. Along a curve, the radius grows as fast as the size."""
    return 1 if dim == 1 else 2


def first_rung(dim: int, degree: int) -> int:
    least = 1.5 * coefficient_count(dim, degree)
    return next(rung for rung in itertools.count(0, 2) if size_at(rung) > least)
