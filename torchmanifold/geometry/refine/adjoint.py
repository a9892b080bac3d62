"""The derivative of a minimum, by the implicit function theorem: no step is unrolled."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchmanifold._math import safe_divide
from torchmanifold.fit import inverse_gram
from torchmanifold.geometry.refine.objective import Objective, Solution, normal_part

_MOST_ITERATIONS = 60
_TOLERANCE = 1e-16  # of the squared residual
_SCALE_RESPONSE = 6.0  # about 1 / the robust loss's second derivative in its log scale


def linearised(
    objective: Objective, solution: Solution, seeds: Callable[[Solution], Tensor]
) -> Tensor:
    """A number with the gradient that ``seeds(solution)`` has through the minimum's movement."""
    count, shape = len(solution.frames), solution.coefficients.shape
    change = solution.frames.new_zeros(count, shape[1] * shape[2] + 1).requires_grad_()
    moved = _moved(solution, change[:, :-1].view(shape), change[:, -1])
    (pull,) = torch.autograd.grad(seeds(moved), change, retain_graph=True)
    (slope,) = torch.autograd.grad(objective(moved).sum(), change, create_graph=True)
    with torch.no_grad():
        weights = objective.reweighted(solution)[0]
        response = inverse_gram(objective.design(solution.frames), weights) / 2

    def hessian(v: Tensor) -> Tensor:
        return torch.autograd.grad(slope, change, v, retain_graph=True)[0]

    def precondition(v: Tensor) -> Tensor:
        rows = response @ v[:, :-1].view(shape)
        return torch.cat([rows.flatten(1), _SCALE_RESPONSE * v[:, -1:]], 1)

    return -(slope * _conjugate_gradients(hessian, precondition, pull)).sum()


def _moved(solution: Solution, rows: Tensor, scale_change: Tensor) -> Solution:
    """A chart around the solution, exact to second order. The slopes' rows tilt its frames."""
    dim, rows = solution.frames.shape[2], normal_part(rows, solution.frames)
    constant, tilt, curved = rows.split([1, dim, rows.shape[1] - 1 - dim], 1)
    frames = solution.frames + tilt.mT - solution.frames @ (tilt @ tilt.mT) / 2
    coefficients = solution.coefficients + torch.cat([constant, 0 * tilt, curved], 1)
    return Solution(frames, normal_part(coefficients, frames), solution.log_scale + scale_change)


def _conjugate_gradients(
    apply: Callable[[Tensor], Tensor], precondition: Callable[[Tensor], Tensor], residual: Tensor
) -> Tensor:
    """One system in each row. A row stops where its curvature is not positive."""
    solution, direction = torch.zeros_like(residual), precondition(residual)
    size = first = (residual * direction).sum(1, keepdim=True)
    for _ in range(_MOST_ITERATIONS):
        image = apply(direction)
        curvature = (direction * image).sum(1, keepdim=True)
        going = (size > _TOLERANCE * first) & (curvature > 1e-3 * size)
        if not going.any():
            break
        step = safe_divide(size, curvature) * going
        solution, residual = solution + step * direction, residual - step * image
        preconditioned, previous = precondition(residual), size
        size = (residual * preconditioned).sum(1, keepdim=True) * going
        direction = (preconditioned + safe_divide(size, previous) * direction) * going
    return solution
