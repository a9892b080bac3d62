"""Search with Numba: adjacent queries fill the SIMD lanes and walk a tree of boxes together."""

from torchmanifold.search.cpu.nearest import nearest
from torchmanifold.search.cpu.order import arrange
from torchmanifold.search.cpu.partners import partners

MAX_AMBIENT = 48  # beyond it, matrix products win unless the data is nearly free of noise

__all__ = ["MAX_AMBIENT", "arrange", "nearest", "partners"]
