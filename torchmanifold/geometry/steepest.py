"""Maximise |II(u, u)| over unit tangents above codimension 1, where no closed form exists."""

import functools

import numpy as np
import torch
from torch import Tensor

from torchmanifold._math import product_dtype, resident

_POWER_STEPS = 16
_NEWTON_STEPS = 6


def steepest_by_search(form: Tensor) -> Tensor:
    """Power iteration from several starts finds the right hill, and Newton's method its top."""
    dim = form.shape[1]
    with torch.autocast(form.device.type, enabled=False):
        quartic = _anisotropic_quartic(form.to(product_dtype(form)))
        starts = resident(_starts(dim), quartic.dtype, form.device)
        u = starts.expand(len(form), -1, -1)
        for _ in range(_POWER_STEPS):
            u = _unit(_contract(quartic, u)[1] + u)  # the shift damps oscillation
        best = _contract(quartic, u)[2].argmax(1, keepdim=True)
        u = u.take_along_dim(best, 1)

        identity = torch.eye(dim, dtype=u.dtype, device=u.device)
        for _ in range(_NEWTON_STEPS):
            matrix, pull, value = _contract(quartic, u)
            across = identity - u.mT * u
            descent = across @ (value * identity - 3 * matrix[:, 0]) @ across + u.mT * u
            factor, failed = torch.linalg.cholesky_ex(descent + 1e-5 * identity)
            half = torch.linalg.solve_triangular(factor, (pull - value * u).mT, upper=False)
            newton = _unit(u + torch.linalg.solve_triangular(factor.mT, half, upper=True).mT)
            slack = 16 * torch.finfo(u.dtype).eps
            better = (failed[:, None, None] == 0) & (_contract(quartic, newton)[2] > value - slack)
            u = torch.where(better, newton, _unit(pull + u))
    return u[:, 0].to(form.dtype)


def _anisotropic_quartic(form: Tensor) -> Tensor:
    """|II(u, u)|^2 as a symmetric ``(n, d^2, d^2)`` tensor, less its mean, at unit norm.

    Without the mean, the search is as quick on a nearly round sphere as anywhere else.
    """
    count, dim = form.shape[:2]
    rows = _unit(form.flatten(1)).view(count, dim * dim, form.shape[3])
    identity = torch.eye(dim, dtype=form.dtype, device=form.device).view(1, -1, 1)
    quartic, sphere = (_symmetrised(x @ x.mT, dim) for x in (rows, identity))
    quartic = (
        quartic - sphere * (quartic * sphere).sum((1, 2), keepdim=True) / sphere.square().sum()
    )
    return _unit(quartic.flatten(1)).view_as(quartic)


def _symmetrised(gram: Tensor, dim: int) -> Tensor:
    tensor = gram.view(len(gram), dim, dim, dim, dim)
    return (tensor + tensor.transpose(2, 3) + tensor.transpose(2, 4)).reshape(gram.shape) / 3


def _contract(quartic: Tensor, u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The tensor applied to ``(n, starts, d)`` vectors twice, three times and four times."""
    outer = u[..., None] * u[..., None, :]
    matrix = (outer.flatten(2) @ quartic).view_as(outer)
    pull = (matrix * u[..., None, :]).sum(-1)
    return matrix, pull, (pull * u).sum(-1, keepdim=True)


def _unit(x: Tensor) -> Tensor:
    return x / x.norm(dim=-1, keepdim=True).clamp_min(torch.finfo(x.dtype).tiny)


@functools.cache
def _starts(dim: int) -> tuple[tuple[float, ...], ...]:
    """The axes of a few fixed random rotations: directions that no data is aligned with."""
    draws = np.random.default_rng(0).standard_normal((4, dim, dim))
    return tuple(map(tuple, np.linalg.qr(draws)[0].reshape(-1, dim).tolist()))
