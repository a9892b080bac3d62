"""The local polynomial fit of Aamari and Levrard: the one formula behind every backend.

Vectors are rows. With k neighbours in R^D, a patch of dimension d and m monomials, lengths inside
the fit are in units of the neighbourhood's radius.
"""

import math
from functools import cached_property
from typing import NamedTuple

from torchmanifold.fit import monomials
from torchmanifold.fit.algebra import Algebra, Matrix

# Below this mean curvature, in units of the radius, a patch has no convex side to point at.
_FLAT = 3e-5
# A neighbourhood must spread this many rounding steps of its coordinates along every tangent.
ROUNDING_MARGIN = 4


class Model(NamedTuple):
    ambient: int
    dim: int
    degree: int
    wide: bool  # more coordinates than neighbours: never form a D x D matrix

    def shape(self, field: str) -> tuple[int, ...]:
        """The shape of one point's value of a property of :class:`Patch`."""
        ambient, dim, pairs = self.ambient, self.dim, math.comb(self.dim + 1, 2)
        shapes = {
            "frames": (ambient, dim),
            "form": (dim, dim, ambient),
            "normal": (ambient,),
            "offset": (ambient,),
            "eigenvalues": (min(ambient, dim + 2),),
            "form_covariance": (pairs, pairs),
        }
        return shapes.get(field, ())


class Patch:
    """A weighted polynomial fit around one point. Its properties are computed on demand.

    Where ``valid`` is false they may be anything, NaN included.
    """

    def __init__(
        self, xp: Algebra, model: Model, point: Matrix, neighbours: Matrix, present: Matrix
    ) -> None:
        self._xp, self._model, self._point = xp, model, point
        self._weigh(neighbours - point, present)
        self._find_axes()
        self._fit_heights()
        self._correct_slope()

    def _weigh(self, offsets: Matrix, present: Matrix) -> None:
        """Weights fall to 0 at the farthest neighbour, so the fit is continuous as it changes."""
        xp = self._xp
        squared = xp.squared_norms(offsets)
        farthest = xp.largest(xp.detach(squared))
        inside = xp.less(squared, farthest * (1 - 8 * xp.eps))
        rim = xp.where(inside, 0.0, 1.0)
        self._radius2 = farthest + xp.variation(xp.total(rim * squared) / xp.total(rim))
        self.radius = xp.sqrt(self._radius2)
        self._unit = 1 / self.radius
        kernel = xp.where(inside & present, 1 - squared * (1 / self._radius2), 0.0)
        share = 1 / xp.total(kernel)
        self._weights = kernel * share
        self._centre = xp.gram(kernel, offsets) * share
        self._centred = offsets - self._centre

    def _find_axes(self) -> None:
        """Weighted PCA. Only the span is differentiated, since tangent eigenvalues may tie."""
        xp, dim, centred = self._xp, self._model.dim, self._centred
        if self._model.wide:
            used = xp.less(0.0, self._weights)
            roots = xp.where(used, xp.sqrt(xp.where(used, self._weights, 1.0)), 0.0) * self._unit
            scatter = roots * (centred @ centred.mT) * roots.mT
        else:
            scatter = xp.gram(self._weights * centred, centred) * (1 / self._radius2)
        self._spectrum, self._vectors = xp.eigh(scatter)
        self._scatter_change = xp.variation(scatter)
        top, rest = self._vectors[..., :dim], self._vectors[..., dim:]
        gaps = self._spectrum[..., :dim] - self._spectrum[..., dim:].mT
        turn = rest.mT @ (self._scatter_change @ top) / gaps
        top, rest = top + rest @ turn, rest - top @ turn.mT
        if self._model.wide:
            spanning = (roots * top).mT @ centred
            self._axes = xp.whitener(spanning @ spanning.mT)[0] @ spanning
        else:
            self._axes, self._normal_axes = top.mT, rest.mT

    def _fit_heights(self) -> None:
        """Least squares for the heights above the PCA plane, constant and slopes included."""
        xp, dim = self._xp, self._model.dim
        # Centred coordinates of unit variance keep the normal equations fit for float32.
        self._spreads = xp.sqrt(self._spectrum[..., :dim])
        along = self._centred @ self._axes.mT
        stretch = self._unit / self._spreads
        self._design = self._monomials(along * stretch)
        self._at_point = self._monomials(-(self._centre @ self._axes.mT) * stretch)
        if self._model.wide:
            self._heights = self._centred - along @ self._axes
        else:
            self._heights = self._centred @ self._normal_axes.mT
        self._weighted = self._weights * self._design
        self._whitener, self._pivots = xp.whitener(self._moments(self._weighted))
        projections = xp.gram(self._weighted, self._heights) * self._unit
        self._coefficients = self._whitener.mT @ (self._whitener @ projections)

    def _correct_slope(self) -> None:
        """The patch's own tangent space at the point, and its parameters' change along it."""
        xp, dim = self._xp, self._model.dim
        slopes = self._in_ambient(self._derivatives(1) @ self._coefficients)
        jacobian = self._spreads.mT * self._axes + slopes
        whitener, self._slope_pivots = xp.whitener(jacobian @ jacobian.mT)
        rest = whitener @ jacobian
        # Turn the basis towards the coordinate axes nearest the tangent space. That makes it a
        # smooth function of the space alone. The bias settles the ties of axis-aligned data.
        bias = xp.constant(tuple(1 + 0.31 / (1 + a * 2**0.5) for a in range(self._model.ambient)))
        turns = []
        for _ in range(dim):
            column = xp.best_column(rest, xp.squared_norms(rest.mT).mT * bias)
            turns.append(column.mT / xp.sqrt(xp.squared_norms(column.mT)))
            rest = rest - turns[-1].mT @ (turns[-1] @ rest)
        self._to_parameters = xp.concat(turns, -2) @ whitener
        self._tangents = self._to_parameters @ jacobian

    @cached_property
    def valid(self) -> Matrix:
        """Whether the neighbours determine a tangent space and every coefficient."""
        xp, dim = self._xp, self._model.dim
        tolerance = max(50 * xp.eps, 1e-9)
        first, last = self._spectrum[..., :1], self._spectrum[..., dim - 1 : dim]
        rounding = xp.squared_norms(self._point * (ROUNDING_MARGIN * xp.eps * self._unit))
        margins = [
            self._radius2 - xp.tiny / xp.eps,
            last - tolerance * first - rounding,
            last * (1 - tolerance) - self._spectrum[..., dim : dim + 1],
            self._pivots - tolerance,
            self._slope_pivots - tolerance,
        ]
        failures = xp.where(xp.less(0.0, xp.concat(margins, -1)), 0.0, 1.0)
        return xp.less(failures.sum(-1, keepdims=True), 0.5)

    @cached_property
    def frames(self) -> Matrix:
        return self._tangents.mT

    @cached_property
    def form(self) -> Matrix:
        """The second fundamental form in the basis ``frames``, one row for each entry."""
        hessian = self._in_ambient(self._second_derivatives @ self._coefficients)
        packed = (hessian - hessian @ self._tangents.mT @ self._tangents) * self._unit
        return self._xp.take(packed, monomials.unpacking(self._model.dim), -2)

    @cached_property
    def normal(self) -> Matrix:
        """A hypersurface's normal: on its convex side or, where it is flat, upwards."""
        xp, (ambient, dim, degree, _) = self._xp, self._model
        normal = self._normal_axes - self._normal_axes @ self._tangents.mT @ self._tangents
        normal = normal * (1 / xp.sqrt(xp.squared_norms(normal)))
        side = normal @ xp.constant(tuple(((a + 1) / ambient) ** 4.3 for a in range(ambient))).mT
        if degree > 1:
            trace = self.form[..., :: dim + 1, :].sum(-2, keepdims=True)
            bend = -(normal @ trace.mT) * self.radius
            side = xp.where(xp.less(abs(bend), _FLAT * dim), side, bend)
        return xp.where(xp.less(side, 0.0), -normal, normal)

    @cached_property
    def offset(self) -> Matrix:
        """From the point to its foot on the patch."""
        height = self._in_ambient(self._at_point @ self._coefficients) * self.radius
        return height + self._centre - self._centre @ self._axes.mT @ self._axes

    @cached_property
    def eigenvalues(self) -> Matrix:
        """The largest of the weighted covariance, descending."""
        change = (self._vectors * (self._scatter_change @ self._vectors)).sum(-2, keepdims=True)
        spectrum = self._at_least(self._spectrum, 0.0) + change
        return spectrum[..., : self._model.dim + 2] * self._radius2

    @cached_property
    def misfit(self) -> Matrix:
        """The residual variance along one normal direction, over the squared radius."""
        xp, (ambient, dim, _, _) = self._xp, self._model
        residuals = self._heights * self._unit - self._design @ self._coefficients
        return (
            xp.gram(self._weights, xp.squared_norms(residuals)) / self._unfitted / (ambient - dim)
        )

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
        return self._trace(self._covariance(slopes))

    @cached_property
    def form_covariance(self) -> Matrix:
        """The same for the packed entries of ``form``, as a matrix."""
        return self._covariance(self._second_derivatives)

    @cached_property
    def form_gain(self) -> Matrix:
        """The same for all entries of ``form``, summed."""
        pairs = monomials.symmetric_pairs(self._model.dim)
        copies = self._xp.constant(tuple(1.0 if a == b else 2.0 for a, b in pairs))
        return self._trace(self.form_covariance * copies)

    @cached_property
    def _second_derivatives(self) -> Matrix:
        """Of the monomials at the point, along pairs of tangents: the metric correction."""
        xp, dim, basis = self._xp, self._model.dim, self._to_parameters
        a, b = zip(*monomials.symmetric_pairs(dim), strict=True)
        first, second = xp.take(basis, a, -2), xp.take(basis, b, -2)
        mixed = xp.constant(tuple(float(i != j) for i, j in zip(a, b, strict=True)))
        products = xp.take(first, a, -1) * xp.take(second, b, -1)
        products = products + mixed * xp.take(first, b, -1) * xp.take(second, a, -1)
        return products @ self._derivatives(2)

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

    def _monomials(self, u: Matrix) -> Matrix:
        xp, (_, dim, degree, _) = self._xp, self._model
        powers = [u[..., :1] * 0 + 1, u]
        for order in range(2, degree + 1):
            lower, variables = monomials.raising(dim, order)
            powers.append(xp.take(powers[-1], lower, -1) * xp.take(u, variables, -1))
        return xp.concat(powers, -1)

    def _moments(self, weighted: Matrix) -> Matrix:
        """The Gram matrix against the design. Naming each moment once lets kernels sum it once."""
        gram = self._xp.gram(weighted, self._design)
        table = monomials.equal_moments(self._model.dim, self._model.degree)
        return self._xp.take(gram.reshape(*gram.shape[:-2], 1, -1), table, -1).reshape(gram.shape)

    def _derivatives(self, order: int) -> Matrix:
        """One row for each partial derivative of the monomials, at the point."""
        table = monomials.derivatives(self._model.dim, self._model.degree, order)
        flat = self._xp.take(self._at_point, table.monomials, -1) * self._xp.constant(table.factors)
        return flat.reshape(*flat.shape[:-2], -1, self._at_point.shape[-1])

    def _in_ambient(self, heights: Matrix) -> Matrix:
        return heights if self._model.wide else heights @ self._normal_axes

    def _at_least(self, x: Matrix, floor: float) -> Matrix:
        return self._xp.where(self._xp.less(x, floor), floor, x)

    def _trace(self, matrix: Matrix) -> Matrix:
        flat = matrix.reshape(*matrix.shape[:-2], 1, -1)
        return flat[..., :: matrix.shape[-1] + 1].sum(-1, keepdims=True)
