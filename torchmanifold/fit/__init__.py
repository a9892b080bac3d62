"""Polynomial patches through neighbourhoods, and their exact first derivatives."""

from torchmanifold.fit.monomials import coefficient_count, symmetric_pairs
from torchmanifold.fit.run import Fit, fit_patches

__all__ = ["Fit", "coefficient_count", "fit_patches", "symmetric_pairs"]
