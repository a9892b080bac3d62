"""Minimise the joint objective on the Grassmannian, for many points at once."""

import geoopt
import torch
from torch import Tensor

from torchmanifold.fit import inverse_gram
from torchmanifold.geometry.refine.objective import Objective, Solution
from torchmanifold.manifolds import Grassmann


def descend(objective: Objective, start: Solution, steps: int) -> Solution:
    """Riemannian Gauss-Newton. A point takes a step only if that lowers its own objective."""
    frames = geoopt.ManifoldParameter(start.frames.clone(), manifold=Grassmann())
    optimizer = geoopt.optim.RiemannianSGD([frames], lr=1.0)
    best, least = start, objective(start)
    lengths = torch.ones_like(least)
    slopes = slice(1, 1 + frames.shape[2])
    for _ in range(steps):
        weights, log_scale = objective.reweighted(best)
        held = Solution(frames, objective.eliminate(best.frames, weights), log_scale)
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(
                (weights * objective.squared_residuals(held)).sum(), frames
            )
        response = inverse_gram(objective.design(best.frames), weights)[:, slopes, slopes]
        frames.grad = gradient @ response * (lengths / 2)[:, None, None]
        optimizer.step()

        moved = _plain(frames)
        trial = Solution(moved, objective.eliminate(moved, weights), log_scale)
        loss = objective(trial)
        # Near the minimum a step gains less than rounding can show.
        better = loss <= least + 1e-15 * least.abs()
        best, least = trial.where(better, best), loss.where(better, least)
        lengths = torch.where(better, (2 * lengths).clamp_max(1), lengths / 4)
        frames.copy_(best.frames)
    return best


def _plain(parameter: Tensor) -> Tensor:
    return parameter.detach().as_subclass(Tensor).clone()
