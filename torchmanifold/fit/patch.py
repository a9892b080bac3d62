"""The local polynomial fit of Aamari and Levrard: the one formula behind every backend.

Vectors are rows. With k neighbours in R^D, a patch of dimension d and m monomials, lengths inside
the fit are in units of the neighbourhood's radius.
"""

import math
from functools import cached_property

from torchmanifold.fit import monomials
from torchmanifold.fit.algebra import Algebra, Matrix, diagonal, independence
from torchmanifold.fit.jet import Jet, Model

# A neighbourhood must spread this many rounding steps of its coordinates along every tangent.
ROUNDING_MARGIN = 4
_LOPSIDED = 20  # enough that opening a gap costs more than the curvature that it hides


def random_unevenness(dim: int, k: int) -> float:
    """About the mean of ``Patch.unevenness`` for independent, uniform points."""
    near, crowd = _squared_spacing(dim), 0.0
    for step in range(48):
        radius = (step + 0.5) / 48
        crowd += dim * radius ** (dim - 1) * (1 - radius**2) * (near / (near + radius**2)) ** 2 / 48
    return (1 + (k - 2) * crowd) * (1 + _LOPSIDED * dim / (dim + 6) * 2 * (dim + 2) / (dim + 4) / k)


def _squared_spacing(dim: int) -> float:
    """In a neighbourhood of the default size and of radius 1."""
    return (4 * math.comb(dim + 2, 2)) ** (-2 / dim)


class Patch(Jet):
    """A weighted polynomial fit around one point, with the variances of its estimates."""

    def __init__(
        self, xp: Algebra, model: Model, point: Matrix, neighbours: Matrix, present: Matrix
    ) -> None:
        self._xp, self._model, self._point = xp, model, point
        self._fit(neighbours - point, present)
        self._correct_slope()
        self.valid = self._is_determined()

    def _fit(self, offsets: Matrix, present: Matrix) -> None:
        """Weighted PCA gives a plane, and least squares the heights above it."""
        xp, dim = self._xp, self._model.dim
        self._weigh(xp.squared_norms(offsets), present)
        self._centre = xp.gram(self._kernel, offsets) * self._share
        centred = offsets - self._centre
        turn = self._decompose(xp.gram(self._weights * centred, centred) * self._unit * self._unit)
        top, rest = self._vectors[..., :dim], self._vectors[..., dim:]
        self._axes, self._normal_axes = (top + rest @ turn).mT, (rest - top @ turn.mT).mT
        self._set_design(centred @ self._axes.mT)
        self._heights = centred @ self._normal_axes.mT
        self._coefficients = self._solve(xp.gram(self._weighted, self._heights) * self._unit)

    def _weigh(self, squared: Matrix, present: Matrix) -> None:
        """Weights fall to 0 at the farthest neighbour, so the fit is continuous as it changes."""
        xp = self._xp
        farthest = xp.largest(xp.detach(squared))
        inside = xp.less(squared, farthest * (1 - 8 * xp.eps))
        rim = xp.where(inside, 0.0, 1.0)
        # Relative changes keep the backward pass from overflowing on tiny neighbourhoods.
        relative = squared * (1 / farthest)
        growth = 1 + xp.variation(xp.total(rim * relative) / xp.total(rim))
        self._radius2 = farthest * growth
        self.radius = xp.sqrt(farthest) * xp.sqrt(growth)
        self._unit = (1 / xp.sqrt(farthest)) / xp.sqrt(growth)
        self._distances2 = relative / growth
        self._kernel = xp.where(inside & present, 1 - self._distances2, 0.0)
        self._share = 1 / xp.total(self._kernel)
        self._weights = self._kernel * self._share

    def _decompose(self, scatter: Matrix) -> Matrix:
        """Returns how the top eigenvectors turn towards the rest: their own order may tie."""
        xp, dim = self._xp, self._model.dim
        self._spectrum, self._vectors = xp.eigh(scatter)
        self._scatter_change = xp.variation(scatter)
        gaps = self._spectrum[..., :dim] - self._spectrum[..., dim:].mT
        return (
            self._vectors[..., dim:].mT @ (self._scatter_change @ self._vectors[..., :dim]) / gaps
        )

    def _set_design(self, along: Matrix) -> None:
        """Centred coordinates of unit variance keep the normal equations fit for float32."""
        self._spreads = self._xp.sqrt(self._spectrum[..., : self._model.dim])
        self._design = self._monomials(along)
        self._weighted = self._weights * self._design
        self._gram = self._moments(self._weighted)
        self._whitener = self._xp.whitener(self._gram)

    def _solve(self, projections: Matrix) -> Matrix:
        return self._whitener.mT @ (self._whitener @ projections)

    def _residuals(self) -> Matrix:
        return self._heights * self._unit - self._design @ self._coefficients

    def _is_determined(self) -> Matrix:
        """Whether the neighbours determine a tangent space and every coefficient."""
        xp, dim = self._xp, self._model.dim
        tolerance = self._tolerance
        first, last = self._spectrum[..., :1], self._spectrum[..., dim - 1 : dim]
        rounding = xp.squared_norms(self._point * (ROUNDING_MARGIN * xp.eps * self._unit))
        margins = [
            self.radius - (xp.tiny / xp.eps) ** (1 / 3),
            last - tolerance * first - rounding,
            last - xp.eps**1.5,  # a far outlier on the rim shrinks the rest to a speck
            last * (1 - tolerance) - self._spectrum[..., dim : dim + 1],
            independence(self._gram, self._whitener) - tolerance,
        ]
        return self._is_valid(margins)

    @cached_property
    def polynomial(self) -> Matrix:
        """The whole patch in one row, for ``Borrowed``. Zeros at its end raise its degree.

        Checkpoints of ``FittedManifold`` hold these rows, so their layout is a stored format.
        """
        parts = [self._point, self._centre, self._axes, self._spreads, self.radius]
        if self._model.ambient == self._model.dim + 1:
            parts.append(self._normal_axes)
        parts.append(self._in_ambient(self._coefficients))
        return self._xp.concat([part.reshape(*part.shape[:-2], 1, -1) for part in parts], -1)

    @cached_property
    def eigenvalues(self) -> Matrix:
        """The largest of the weighted covariance, descending."""
        count = self._model.dim + 2
        vectors = self._vectors[..., :count]
        change = (vectors * (self._scatter_change @ vectors)).sum(-2, keepdims=True)
        return (self._at_least(self._spectrum[..., :count], 0.0) + change) * self._radius2

    @cached_property
    def misfit(self) -> Matrix:
        """The residual variance along one normal direction, over the squared radius."""
        xp, (ambient, dim, _, _) = self._xp, self._model
        squared = xp.gram(self._weights, xp.squared_norms(self._residuals()))
        return squared / self._unfitted / (ambient - dim)

    @cached_property
    def unevenness(self) -> Matrix:
        """A soft count of the neighbours that crowd the point, raised if they lie to one side."""
        xp, near = self._xp, _squared_spacing(self._model.dim)
        closeness = near / (near + self._distances2)
        lopsided = xp.squared_norms(self._centre @ self._axes.mT * self._unit)
        return xp.gram(self._kernel * closeness, closeness) * (1 + _LOPSIDED * lopsided)

    @cached_property
    def freedom(self) -> Matrix:
        """The degrees of freedom behind ``misfit``."""
        codimension = self._model.ambient - self._model.dim
        return codimension * self._unfitted / self._xp.gram(self._weights, self._weights)

    @cached_property
    def foot_gain(self) -> Matrix:
        """The variance of the foot along one normal, for noise of unit variance."""
        return self._covariance(self._at_point)

    @cached_property
    def tilt_gain(self) -> Matrix:
        """The same for the slopes, summed, in units of the radius."""
        slopes = self._to_parameters @ self._derivatives(1)
        # Rounding can flip the sign of the huge variance of a nearly singular fit.
        return abs(self._trace(self._covariance(slopes)))

    @cached_property
    def form_covariance(self) -> Matrix:
        """The same for the packed entries of ``form``, as a matrix."""
        return self._covariance(self._second_derivatives)

    @cached_property
    def form_gain(self) -> Matrix:
        """The same for all entries of ``form``, summed."""
        pairs = monomials.symmetric_pairs(self._model.dim)
        copies = self._xp.constant(tuple(1.0 if a == b else 2.0 for a, b in pairs))
        return abs(self._trace(self.form_covariance * copies))

    @cached_property
    def _noise_moments(self) -> Matrix:
        """The covariance of the whitened coefficients, for noise of unit variance."""
        return self._whitener @ self._moments(self._weights * self._weighted) @ self._whitener.mT

    @cached_property
    def _unfitted(self) -> Matrix:
        """The share of the noise that stays in the residuals."""
        return self._at_least(1 - self._trace(self._noise_moments), 1e-6)

    def _covariance(self, functionals: Matrix) -> Matrix:
        whitened = functionals @ self._whitener.mT
        return whitened @ self._noise_moments @ whitened.mT

    def _moments(self, weighted: Matrix) -> Matrix:
        """The Gram matrix against the design. Naming each moment once lets kernels sum it once."""
        gram = self._xp.gram(weighted, self._design)
        table = monomials.equal_moments(self._model.dim, self._model.degree)
        return self._xp.take(gram.reshape(*gram.shape[:-2], 1, -1), table, -1).reshape(gram.shape)

    def _at_least(self, x: Matrix, floor: float) -> Matrix:
        return self._xp.where(self._xp.less(x, floor), floor, x)

    def _trace(self, matrix: Matrix) -> Matrix:
        return diagonal(matrix).sum(-1, keepdims=True)
