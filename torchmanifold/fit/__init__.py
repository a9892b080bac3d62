"""Polynomial patches through neighbourhoods, and their exact first derivatives."""

from torchmanifold.fit import monomials
from torchmanifold.fit.eigen import eigh
from torchmanifold.fit.monomials import coefficient_count, symmetric_pairs
from torchmanifold.fit.patch import ROUNDING_MARGIN, random_unevenness
from torchmanifold.fit.polynomial import design_matrix, inverse_gram, least_squares
from torchmanifold.fit.run import Fit, borrow_patches, fit_patches

__all__ = [
    "ROUNDING_MARGIN",
    "Fit",
    "borrow_patches",
    "coefficient_count",
    "design_matrix",
    "eigh",
    "fit_patches",
    "inverse_gram",
    "least_squares",
    "monomials",
    "random_unevenness",
    "symmetric_pairs",
]
