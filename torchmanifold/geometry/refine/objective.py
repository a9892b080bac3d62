"""The joint objective of Aamari and Levrard, as a function of the tangent spaces."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchmanifold._math import safe_divide, squared_norms
from torchmanifold.fit import design_matrix, least_squares

_DISCOUNTED = 0.3  # the share of a neighbourhood's weight that the robust loss gives up on
_SMALLEST_SCALE = 1e-14  # a variance, in squared radii


class Solution(NamedTuple):
    """A patch at each point. It has no slopes, so ``frames`` are its tangents."""

    frames: Tensor  # (n, D, d)
    coefficients: Tensor  # (n, m, D) normal vectors, one for each monomial
    log_scale: Tensor  # (n,): of the robust loss

    def where(self, keep: Tensor, other: "Solution") -> "Solution":
        return Solution._make(
            torch.where(keep.view(-1, *[1] * (a.ndim - 1)), a, b)
            for a, b in zip(self, other, strict=True)
        )


class Objective:
    """The loss of patches over ``(n, k)`` neighbourhoods, in float64 and in units of their radii.

    The robust loss is the negative log-likelihood of Student's t, with a scale for each patch.
    """

    def __init__(
        self, queries: Tensor, neighbours: Tensor, present: Tensor, degree: int, robust: bool
    ) -> None:
        offsets = (neighbours.double() - queries[:, None].double()).where(present[..., None], 0)
        squared = squared_norms(offsets)
        farthest = squared.amax(1, keepdim=True)
        kernel = (1 - safe_divide(squared, farthest)) * present
        self.weights = safe_divide(kernel, kernel.sum(1, keepdim=True))
        self.radius = farthest.where(farthest > 0, 1).sqrt()[..., None]
        self.offsets = offsets / self.radius
        self.degree, self.robust = degree, robust

    def __call__(self, solution: Solution) -> Tensor:
        squared = self.squared_residuals(solution)
        if not self.robust:
            return (self.weights * squared).sum(1)
        scale = solution.log_scale.exp() + _SMALLEST_SCALE
        terms = (squared / scale[:, None]).log1p()
        return (self.weights * terms).sum(1) + _DISCOUNTED * scale.log()

    def design(self, frames: Tensor) -> Tensor:
        return design_matrix(self.offsets @ frames, self.degree)

    def squared_residuals(self, solution: Solution) -> Tensor:
        misses = self.offsets - self.design(solution.frames) @ solution.coefficients
        return squared_norms(normal_part(misses, solution.frames))

    def reweighted(self, solution: Solution) -> tuple[Tensor, Tensor]:
        """The weights of the squared loss that touches this one from above, and a better scale."""
        if not self.robust:
            return self.weights, solution.log_scale
        squared, scale = self.squared_residuals(solution), solution.log_scale.exp()[:, None]
        for _ in range(3):
            shares = self.weights * squared / (scale + _SMALLEST_SCALE + squared)
            scale = (scale * shares.sum(1, keepdim=True) / _DISCOUNTED).clamp_min(_SMALLEST_SCALE)
        return self.weights / (scale + _SMALLEST_SCALE + squared), scale[:, 0].log()

    @torch.no_grad()
    def eliminate(self, frames: Tensor, weights: Tensor) -> Tensor:
        """The best coefficients for these frames. At a minimum, their own change costs nothing."""
        design = self.design(frames)
        design[..., 1 : 1 + frames.shape[2]] = 0
        return least_squares(design, weights, normal_part(self.offsets, frames))


def normal_part(rows: Tensor, frames: Tensor) -> Tensor:
    return rows - rows @ frames @ frames.mT
