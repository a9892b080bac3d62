"""The operations that the patch formula is written in, and a few that are built from them."""

from collections.abc import Sequence
from typing import Any, Protocol

from torchmanifold.fit import monomials

# A matrix in the last two axes, with arithmetic, `@`, `.mT`, slicing and `.sum`. It is a batched
# tensor in `dense`, an array of symbols in `fused`, and of slots in `taped`. A number is 1 x 1.
Matrix = Any


class Algebra(Protocol):
    eps: float  # of the points' dtype
    tiny: float

    def constant(self, row: tuple[float, ...]) -> Matrix: ...
    def identity(self, size: int) -> Matrix: ...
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

    def whitener(self, matrix: Matrix) -> Matrix:
        """The inverse of the Cholesky factor. It holds NaN where there is none."""

    def best_column(self, matrix: Matrix, scores: Matrix) -> Matrix:
        """The column with the highest of a row of scores."""


class WideAlgebra(Algebra, Protocol):
    """One that has a row of its own for each neighbour."""

    def inner_products(self, rows: Matrix) -> Matrix:
        """``rows @ rows.mT``."""


def diagonal(matrix: Matrix) -> Matrix:
    """As a row."""
    return matrix.reshape(*matrix.shape[:-2], 1, -1)[..., :: matrix.shape[-1] + 1]


def powers(xp: Algebra, coordinates: Matrix, degree: int) -> Matrix:
    """The monomials of each row, by ascending degree."""
    found = [coordinates[..., :1] * 0 + 1, coordinates]
    for order in range(2, degree + 1):
        lower, variables = monomials.raising(coordinates.shape[-1], order)
        found.append(xp.take(found[-1], lower, -1) * xp.take(coordinates, variables, -1))
    return xp.concat(found, -1)


def independence(matrix: Matrix, whitener: Matrix) -> Matrix:
    """A row whose least entry is near the least eigenvalue of ``matrix`` at a unit diagonal.

    Cholesky's pivots can miss a singular matrix, since each magnifies the rounding of the next.
    """
    return 1 / (diagonal(matrix) @ (whitener * whitener).mT)


def stepwise_whitener(xp: Algebra, matrix: Matrix) -> Matrix:
    """``Algebra.whitener`` by Cholesky's method, a column at a time."""
    units = xp.identity(matrix.shape[-1])
    below, inverse = 0 * units[..., :1], 0 * units[..., :1, :]  # a product needs one term
    for j in range(matrix.shape[-1]):
        column = matrix[..., j:, j : j + 1] - below @ below[..., :1, :].mT
        scale = 1 / xp.sqrt(column[..., :1, :])
        row = (units[..., j : j + 1, :] - below[..., :1, :] @ inverse) * scale
        inverse = xp.concat([inverse, row], -2)
        below = xp.concat([below, column * scale], -1)[..., 1:, :]
    return inverse[..., 1:, :]


def knockout(xp: Algebra, matrix: Matrix, scores: Matrix) -> Matrix:
    """``Algebra.best_column`` by comparing in pairs. The earlier wins a tie."""
    columns = xp.concat([scores, matrix], -2)
    while (count := columns.shape[-1]) > 1:
        left, right = columns[..., : count - 1 : 2], columns[..., 1::2]
        winners = xp.where(xp.less(left[..., :1, :], right[..., :1, :]), right, left)
        columns = xp.concat([winners, columns[..., count - count % 2 :]], -1)
    return columns[..., 1:, :]
