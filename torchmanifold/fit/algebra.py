"""The operations that the patch formula is written in."""

from collections.abc import Sequence
from typing import Any, Protocol

# A matrix in the last two axes, with arithmetic, `@`, `.mT`, slicing and `.sum`. It is a batched
# tensor in `dense`, and a NumPy array of symbols in `traced`. A number is a 1 x 1 matrix.
Matrix = Any


class Algebra(Protocol):
    eps: float  # of the points' dtype
    tiny: float

    def constant(self, row: tuple[float, ...]) -> Matrix: ...
    def take(self, x: Matrix, indices: tuple[int, ...], axis: int) -> Matrix: ...
    def concat(self, parts: Sequence[Matrix], axis: int) -> Matrix: ...
    def sqrt(self, x: Matrix) -> Matrix: ...
    def less(self, a: Matrix, b: Matrix) -> Matrix: ...
    def where(self, mask: Matrix, a: Matrix, b: Matrix) -> Matrix: ...

    def squared_norms(self, rows: Matrix) -> Matrix:
        """A column with the squared length of each row."""

    def gram(self, a: Matrix, b: Matrix) -> Matrix:
        """``a.mT @ b`` for matrices with one row for each neighbour."""

    def total(self, x: Matrix) -> Matrix:
        """The sum over the neighbours."""

    def largest(self, x: Matrix) -> Matrix:
        """The maximum over the neighbours of something detached and not negative."""

    def detach(self, x: Matrix) -> Matrix:
        """The value of ``x`` with no derivative."""

    def variation(self, x: Matrix) -> Matrix:
        """The derivative of ``x`` with the value 0."""

    def eigh(self, matrix: Matrix) -> tuple[Matrix, Matrix]:
        """A row of descending eigenvalues, and eigenvectors as columns, with no derivative.

        The matrix is positive semidefinite, with a trace of at most 1.
        """

    def whitener(self, matrix: Matrix) -> tuple[Matrix, Matrix]:
        """The inverse of the Cholesky factor, and a row of pivots relative to the diagonal."""

    def best_column(self, matrix: Matrix, scores: Matrix) -> Matrix:
        """The column with the highest of a row of scores."""
