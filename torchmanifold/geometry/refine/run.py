"""From a finished fit to the nearest minimum of the joint objective, and back to its fields."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from torchmanifold._math import chunks, resident
from torchmanifold.fit import Fit, coefficient_count, monomials
from torchmanifold.geometry.curvature import in_basis
from torchmanifold.geometry.plan import Plan
from torchmanifold.geometry.refine.adjoint import linearised
from torchmanifold.geometry.refine.descent import descend
from torchmanifold.geometry.refine.objective import Objective, Solution, normal_part
from torchmanifold.manifolds import Grassmann
from torchmanifold.search import Sites, nearest


class _Options(NamedTuple):
    degree: int
    robust: bool
    steps: int


def refine(sites: Sites, fit: Fit, plan: Plan, steps: int, robust: bool) -> Fit:
    """``fit`` with new frames, forms, feet and normals. The neighbourhoods stay as they are."""
    inliers = plan.fitter.sites

    def refit(queries: Sites, own: Fit, k: int, degree: int) -> Fit:
        start = [own[name].detach().double() for name in ("frames", "offset", "form")]
        options, index = _Options(degree, robust, steps), nearest(inliers, k, queries)
        found, offset, form = _Minimum.apply(options, queries.points, inliers.points, index, *start)
        # The descent ends in a basis that depends on its path. Take the one nearest the start.
        turn = Grassmann().projx(found.mT @ own["frames"].double())
        refined = {
            "frames": found @ turn,
            "offset": offset,
            "form": in_basis(form, turn),
        }
        if "normal" in own:
            normal = normal_part(own["normal"].double()[:, None], found)[:, 0]
            refined["normal"] = torch.nn.functional.normalize(normal)
        return {name: part.to(queries.points.dtype) for name, part in refined.items()}

    # Beside an edge, a point's own neighbourhood would pull it off the face that it has found.
    chosen = fit["valid"] & ~fit["aside"] if "aside" in fit else fit["valid"]
    return plan.redo(sites, fit, chosen, refit)


class _Minimum(torch.autograd.Function):
    """Frames, offsets and forms at the minimum. Both passes work in chunks."""

    @staticmethod
    def forward(
        ctx: Any, options: _Options, queries: Tensor, table: Tensor, index: Tensor, *start: Tensor
    ) -> Any:
        solutions, results = [], []
        for rows in _chunks(options, start[0], index):
            # The descent needs autograd for itself, even inside inference mode.
            with torch.inference_mode(False), torch.no_grad():
                objective = _objective(options, queries[rows], table[index[rows]], index[rows])
                first = _solution(objective, *(part[rows].clone() for part in start))
                solutions.append(descend(objective, first, options.steps))
            results.append(_fields(objective, solutions[-1]))
        ctx.options = options
        ctx.save_for_backward(queries, table, index, *map(torch.cat, zip(*solutions, strict=True)))
        return tuple(map(torch.cat, zip(*results, strict=True)))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        queries, table, index, *parts = ctx.saved_tensors
        to_queries, to_table = torch.empty_like(queries), torch.zeros_like(table)
        for rows in _chunks(ctx.options, parts[0], index):
            solution = Solution._make(part[rows] for part in parts)
            inputs = [x.detach().requires_grad_() for x in (queries[rows], table[index[rows]])]
            with torch.enable_grad():
                objective = _objective(ctx.options, inputs[0], inputs[1], index[rows])
                total = _pulled_back(objective, solution, [part[rows] for part in gradients])
                to_queries[rows], near = torch.autograd.grad(total, inputs)
            to_table.index_add_(0, index[rows].flatten().clamp_min(0), near.flatten(0, 1))
        return None, to_queries, to_table, None, None, None, None


def _pulled_back(objective: Objective, solution: Solution, gradients: list[Tensor]) -> Tensor:
    def seeds(at: Solution) -> Tensor:
        pairs = zip(_fields(objective, at), gradients, strict=True)
        return torch.stack([(field * gradient).sum() for field, gradient in pairs]).sum()

    return seeds(solution) + linearised(objective, solution, seeds)


def _objective(options: _Options, queries: Tensor, neighbours: Tensor, index: Tensor) -> Objective:
    return Objective(queries, neighbours, index >= 0, options.degree, options.robust)


def _chunks(options: _Options, frames: Tensor, index: Tensor) -> list[slice]:
    ambient, dim = frames.shape[1:]
    return chunks(index, index.shape[1] * max(ambient, coefficient_count(dim, options.degree)))


def _solution(objective: Objective, frames: Tensor, offset: Tensor, form: Tensor) -> Solution:
    """The start: the points that fit these fields decide a robust loss's first weights."""
    (count, ambient, dim), radius = frames.shape, objective.radius
    frames = Grassmann().projx(frames)
    coefficients = frames.new_zeros(count, coefficient_count(dim, objective.degree), ambient)
    coefficients[:, 0] = offset / radius[:, 0]
    if objective.degree > 1:
        coefficients.index_add_(1, _quadratic_terms(frames)[0], form.flatten(1, 2) * radius / 2)
    given = Solution(frames, coefficients, frames.new_zeros(count))
    squared = objective.squared_residuals(given).where(objective.weights > 0, torch.nan)
    weights, log_scale = objective.reweighted(
        given._replace(log_scale=squared.nanmedian(1).values.log())
    )
    return Solution(frames, objective.eliminate(frames, weights), log_scale)


def _fields(objective: Objective, solution: Solution) -> tuple[Tensor, Tensor, Tensor]:
    frames, coefficients, _ = solution
    count, ambient, dim = frames.shape
    form = frames.new_zeros(count, dim * dim, ambient)
    if objective.degree > 1:
        places, factors = _quadratic_terms(frames)
        form = coefficients[:, places] * factors / objective.radius
    offset = coefficients[:, 0] * objective.radius[:, 0]
    return frames, offset, form.view(count, dim, dim, ambient)


def _quadratic_terms(frames: Tensor) -> tuple[Tensor, Tensor]:
    """For each entry of the form, its monomial and that monomial's second derivative."""
    dim = frames.shape[2]
    places = 1 + dim + resident(monomials.unpacking(dim), torch.int64, frames.device)
    return places, 1 + torch.eye(dim, dtype=frames.dtype, device=frames.device).view(-1, 1)
