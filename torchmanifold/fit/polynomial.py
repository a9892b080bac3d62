"""Polynomial least squares in given coordinates, for when the plane is not the fit's to choose."""

import torch
from torch import Tensor

from torchmanifold.fit.algebra import powers
from torchmanifold.fit.dense import Batched

_RIDGE = 1e-11


def design_matrix(coordinates: Tensor, degree: int) -> Tensor:
    """``(..., k, d)`` coordinates to their ``(..., k, m)`` monomials, by ascending degree."""
    dtype = coordinates.dtype
    return powers(Batched(dtype, dtype, coordinates.device, "torch"), coordinates, degree)


def least_squares(design: Tensor, weights: Tensor, values: Tensor) -> Tensor:
    """``(..., m, c)`` coefficients for ``(..., k, c)`` values. A column of zeros gets zeros."""
    return inverse_gram(design, weights) @ ((weights[..., None] * design).mT @ values)


def inverse_gram(design: Tensor, weights: Tensor) -> Tensor:
    gram = (weights[..., None] * design).mT @ design
    diagonal = gram.diagonal(0, -2, -1)
    ridge = (_RIDGE * diagonal).where(diagonal > 0, 1)
    return torch.linalg.inv_ex(gram + ridge.diag_embed())[0]
