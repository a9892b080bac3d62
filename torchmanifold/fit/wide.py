"""The patch where there are more coordinates than neighbours."""

from torchmanifold.fit.algebra import Matrix, WideAlgebra, diagonal
from torchmanifold.fit.patch import Patch


class WidePatch(Patch):
    """Works from the k x k inner products of the offsets.

    Every vector of the fit is a mix of the offsets. Finding the mixes first keeps the passes over
    ``(k, D)`` arrays, which bound the time, to a few.
    """

    _xp: WideAlgebra

    def _fit(self, offsets: Matrix, present: Matrix) -> None:
        xp, dim = self._xp, self._model.dim
        products = xp.inner_products(offsets)
        self._weigh(diagonal(products).mT, present)
        means = self._weights.mT @ products
        centred = products - means - (means.mT - means @ self._weights)

        used = xp.less(0.0, self._weights)
        roots = xp.where(used, xp.sqrt(xp.where(used, self._weights, 1.0)), 0.0) * self._unit
        turn = self._decompose(roots * centred * roots.mT)
        spanning = (roots * (self._vectors[..., :dim] + self._vectors[..., dim:] @ turn)).mT
        axes = xp.whitener(spanning @ centred @ spanning.mT) @ spanning
        self._set_design(centred @ axes.mT)
        self._solver = self._solve(self._weighted.mT)

        # Mixes of the centred offsets become mixes of the offsets.
        mixes = xp.concat([axes, self._solver * self._unit], -2)
        mixes = mixes - mixes.sum(-1, keepdims=True) * self._weights.mT
        vectors = xp.concat([self._weights.mT, mixes], -2) @ offsets
        self._centre, axes = vectors[..., :1, :], vectors[..., 1 : 1 + dim, :]
        fitted = vectors[..., 1 + dim :, :]
        # Inner products have lost half of the digits of a narrow axis, so whiten again.
        self._axes = xp.whitener(axes @ axes.mT) @ axes
        self._coefficients = fitted - fitted @ self._axes.mT @ self._axes
        self._offsets = offsets

    def _residuals(self) -> Matrix:
        unfitted = self._xp.identity(self._design.shape[-2]) - self._design @ self._solver
        return (unfitted * self._unit) @ self._offsets
