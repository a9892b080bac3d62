"""Search with Numba: adjacent queries fill the SIMD lanes and walk a tree of boxes together."""

import sys

from torchmanifold.search.cpu.farthest import farthest
from torchmanifold.search.cpu.nearest import nearest
from torchmanifold.search.cpu.order import arrange
from torchmanifold.search.cpu.partners import partners
from torchmanifold.search.cpu.ranking import ranked

MAX_AMBIENT = sys.maxsize  # what the tree can prune depends on the manifold's dimension, not on D

__all__ = ["MAX_AMBIENT", "arrange", "farthest", "nearest", "partners", "ranked"]
