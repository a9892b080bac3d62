"""The patch where there are more coordinates than neighbours."""

from typing import Any

import torch
from torch import Tensor

from torchmanifold.fit.patch import Patch


class WidePatch(Patch):
    """Works from the k x k inner products of the offsets, and only on tensors.

    Every vector of the fit is a mix of the offsets. Finding the mixes first keeps the passes over
    ``(k, D)`` arrays, which bound the time, to a few.
    """

    def _fit(self, offsets: Tensor, present: Tensor) -> None:
        xp, dim = self._xp, self._model.dim
        products = _Products.apply(offsets)
        self._weigh(products.diagonal(0, -2, -1)[..., None], present)
        means = self._weights.mT @ products
        centred = products - means - (means.mT - means @ self._weights)

        used = self._weights > 0
        roots = self._weights.where(used, 1).sqrt().where(used, 0) * self._unit
        turn = self._decompose(roots * centred * roots.mT)
        spanning = (roots * (self._vectors[..., :dim] + self._vectors[..., dim:] @ turn)).mT
        axes = xp.whitener(spanning @ centred @ spanning.mT)[0] @ spanning
        self._set_design(centred @ axes.mT)
        self._solver = self._solve(self._weighted.mT)

        # Mixes of the centred offsets become mixes of the offsets.
        mixes = torch.cat([axes, self._solver * self._unit], -2)
        mixes = mixes - mixes.sum(-1, keepdim=True) * self._weights.mT
        vectors = torch.cat([self._weights.mT, mixes], -2) @ offsets
        self._centre, axes, fitted = vectors.split([1, dim, self._solver.shape[-2]], -2)
        # Inner products have lost half of the digits of a narrow axis, so whiten again.
        self._axes = xp.whitener(axes @ axes.mT)[0] @ axes
        self._coefficients = fitted - fitted @ self._axes.mT @ self._axes
        self._offsets = offsets

    def _residuals(self) -> Tensor:
        identity = torch.eye(
            self._design.shape[-2], dtype=self._design.dtype, device=self._design.device
        )
        return ((identity - self._design @ self._solver) * self._unit) @ self._offsets


class _Products(torch.autograd.Function):
    """``x @ x.mT``, whose gradient takes one product and not two."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        return rows @ rows.mT

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return (gradient + gradient.mT) @ ctx.saved_tensors[0]
