"""Search with Triton: adjacent queries fill a warp and walk a tree of boxes together."""

from torchmanifold.search.cuda.nearest import nearest
from torchmanifold.search.cuda.order import arrange
from torchmanifold.search.cuda.partners import partners

MAX_AMBIENT = 16  # a thread keeps its query in registers, and a key has few bits for each axis

__all__ = ["MAX_AMBIENT", "arrange", "nearest", "partners"]
