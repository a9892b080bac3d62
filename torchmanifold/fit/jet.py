"""The geometry of a polynomial patch at one point. Vectors are rows."""

import math
from functools import cached_property
from typing import NamedTuple

from torchmanifold.fit import monomials
from torchmanifold.fit.algebra import Algebra, Matrix, independence, powers

# Below this mean curvature, in units of the radius, a patch has no convex side to point at.
_FLAT = 3e-5
_FARTHEST = 30  # standard deviations of the neighbours: beyond it a polynomial says nothing


class Model(NamedTuple):
    ambient: int
    dim: int
    degree: int
    wide: bool  # more coordinates than neighbours: never form a D x D matrix

    def shape(self, field: str) -> tuple[int, ...]:
        """The shape of one point's value of a field."""
        ambient, dim, pairs = self.ambient, self.dim, math.comb(self.dim + 1, 2)
        vectors = 2 + dim + (ambient == dim + 1) + monomials.coefficient_count(dim, self.degree)
        shapes = {
            "polynomial": (vectors * ambient + dim + 1,),
            "frames": (ambient, dim),
            "form": (dim, dim, ambient),
            "normal": (ambient,),
            "offset": (ambient,),
            "eigenvalues": (min(ambient, dim + 2),),
            "form_covariance": (pairs, pairs),
        }
        return shapes.get(field, ())


class Jet:
    """A patch seen from a point. Its fields are computed on demand.

    The patch gives heights above a plane, in units of its radius, as a polynomial in coordinates
    of unit variance. Subclasses say where it comes from. Where ``valid`` is false, the fields may
    be anything, NaN included.
    """

    _xp: Algebra
    _model: Model
    _centre: Matrix  # from the point to the plane's origin
    _axes: Matrix  # (d, D), orthonormal
    _normal_axes: Matrix  # (D - d, D); a wide patch has none, and its heights are ambient vectors
    _spreads: Matrix  # (1, d): the standard deviation along each axis, in units of the radius
    _unit: Matrix  # 1 / radius
    _coefficients: Matrix
    radius: Matrix
    valid: Matrix

    def _correct_slope(self) -> None:
        """The patch's own tangent space at the point."""
        self._at_point = self._monomials(-self._centre @ self._axes.mT)
        slopes = self._in_ambient(self._derivatives(1) @ self._coefficients)
        self._jacobian = jacobian = self._spreads.mT * self._axes + slopes
        self._metric = jacobian @ jacobian.mT
        self._slope_whitener = self._xp.whitener(self._metric)

    @cached_property
    def _to_parameters(self) -> Matrix:
        """The change of the patch's parameters along each tangent."""
        xp, dim = self._xp, self._model.dim
        rest = self._slope_whitener @ self._jacobian
        # Turn the basis towards the coordinate axes nearest the tangent space. That makes it a
        # smooth function of the space alone. The bias settles the ties of axis-aligned data.
        bias = xp.constant(tuple(1 + 0.31 / (1 + a * 2**0.5) for a in range(self._model.ambient)))
        turns = []
        for _ in range(dim):
            column = xp.best_column(rest, xp.squared_norms(rest.mT).mT * bias)
            turns.append(column.mT / xp.sqrt(xp.squared_norms(column.mT)))
            rest = rest - turns[-1].mT @ (turns[-1] @ rest)
        return xp.concat(turns, -2) @ self._slope_whitener

    @cached_property
    def _tangents(self) -> Matrix:
        return self._to_parameters @ self._jacobian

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
    def _second_derivatives(self) -> Matrix:
        """Of the monomials at the point, along pairs of tangents: the metric correction."""
        xp, dim, basis = self._xp, self._model.dim, self._to_parameters
        a, b = zip(*monomials.symmetric_pairs(dim), strict=True)
        first, second = xp.take(basis, a, -2), xp.take(basis, b, -2)
        mixed = xp.constant(tuple(float(i != j) for i, j in zip(a, b, strict=True)))
        products = xp.take(first, a, -1) * xp.take(second, b, -1)
        products = products + mixed * xp.take(first, b, -1) * xp.take(second, a, -1)
        return products @ self._derivatives(2)

    def _monomials(self, along: Matrix) -> Matrix:
        return powers(self._xp, along * (self._unit / self._spreads), self._model.degree)

    def _derivatives(self, order: int) -> Matrix:
        """One row for each partial derivative of the monomials, at the point."""
        table = monomials.derivatives(self._model.dim, self._model.degree, order)
        flat = self._xp.take(self._at_point, table.monomials, -1) * self._xp.constant(table.factors)
        return flat.reshape(*flat.shape[:-2], -1, self._at_point.shape[-1])

    def _in_ambient(self, heights: Matrix) -> Matrix:
        return heights if self._model.wide else heights @ self._normal_axes

    def _is_valid(self, margins: list[Matrix]) -> Matrix:
        """Whether these margins are positive, and the patch can be read at the point."""
        xp = self._xp
        offside = xp.squared_norms(self._at_point[..., 1 : self._model.dim + 1])
        spanning = independence(self._metric, self._slope_whitener) - self._tolerance
        margins = [*margins, _FARTHEST**2 - offside, spanning]
        failures = xp.where(xp.less(0.0, xp.concat(margins, -1)), 0.0, 1.0)
        return xp.less(failures.sum(-1, keepdims=True), 0.5)

    @property
    def _tolerance(self) -> float:
        """The smallest relative eigenvalue that is more than rounding."""
        return max(50 * self._xp.eps, 1e-9)


class Borrowed(Jet):
    """A patch that was fitted around another point. The one neighbour is its ``polynomial``."""

    def __init__(
        self, xp: Algebra, model: Model, point: Matrix, neighbours: Matrix, present: Matrix
    ) -> None:
        self._xp, self._model = xp, model
        ambient, dim, degree, _ = model
        rest = xp.total(neighbours)

        def take(rows: int, columns: int) -> Matrix:
            nonlocal rest
            taken, rest = rest[..., : rows * columns], rest[..., rows * columns :]
            return taken.reshape(*taken.shape[:-2], rows, columns)

        self._centre = (take(1, ambient) - point) + take(1, ambient)
        self._axes, self._spreads, self.radius = take(dim, ambient), take(1, dim), take(1, 1)
        if ambient == dim + 1:
            self._normal_axes = take(1, ambient)
        self._coefficients = take(monomials.coefficient_count(dim, degree), ambient)
        self._unit = 1 / self.radius
        self._correct_slope()
        lent = xp.total(xp.where(present, self.radius, 0.0))
        self.valid = self._is_valid([lent])

    def _in_ambient(self, heights: Matrix) -> Matrix:
        return heights
