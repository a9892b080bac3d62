"""Refine tangent spaces and patches together, by optimisation on the Grassmannian."""

from torchmanifold.geometry.refine.objective import Objective, Solution
from torchmanifold.geometry.refine.run import refine

__all__ = ["Objective", "Solution", "refine"]
