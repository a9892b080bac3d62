"""Denoise a torus by optimising its points: python examples/denoise.py [picture.png]."""

import itertools
import sys
from functools import partial
from typing import Any

import torch
from comparison import Scores, compare, draw_clouds, heights, surface_scores
from torch import Tensor

import torchmanifold as tm

TORUS = partial(tm.datasets.torus, major=1.0, minor=0.4)
NOISE, STEPS = 0.04, 80
GRIDS = {
    "No smoothing": [None],
    "Laplacian smoothing": list(itertools.product((4, 6, 12), (1, 2, 3, 5))),  # k, rounds
    "Taubin smoothing": list(itertools.product((12, 24, 48), (2, 5, 15, 40))),
    "Residual loss": list(itertools.product((36, 54, 80), (2, 4, 8, 16))),  # k, weight
}


def optimised(noisy: Tensor, k: int, weight: float) -> Tensor:
    points, loss = noisy.clone().requires_grad_(), tm.nn.ResidualLoss(2, k=k)
    optimizer = torch.optim.Adam([points], 0.4 * NOISE, betas=(0.8, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        optimizer.zero_grad()
        ((points - noisy).square().sum(1).mean() + weight * loss(points)).backward()
        optimizer.step()
        schedule.step()
    return points.detach()


def smoothed(points: Tensor, k: int, rounds: int, steps: tuple[float, ...]) -> Tensor:
    index = tm.knn(points, k + 1).indices[:, 1:]
    for step in steps * rounds:
        points = points + step * (points[index].mean(1) - points)
    return points


def denoised(method: str, setting: Any, seed: int) -> Tensor:
    noisy = TORUS(1500, seed=seed).with_gaussian_noise(NOISE, seed=seed).points
    if method == "Residual loss":
        return optimised(noisy, *setting)
    steps = (0.5, -0.53) if method == "Taubin smoothing" else (0.5,)
    return noisy if setting is None else smoothed(noisy, *setting, steps)


def scores(points: Tensor, dense: tm.datasets.Sample) -> Scores:
    tube = torch.hypot(points[:, :2].norm(dim=1) - 1, points[:, 2])
    return surface_scores(points, dense) | {"Shrinkage": 1e3 * (0.4 - tube.mean().item())}


def main(path: str = "denoise.png") -> None:
    dense = TORUS(60_000, seed=99)
    best = compare(lambda *trial: scores(denoised(*trial), dense), GRIDS, (0, 1), range(2, 7))
    clouds = {method: denoised(method, setting, 2) for method, setting in best.items()}
    coloured = {name: (x, heights(x, dense).norm(dim=1)) for name, x in clouds.items()}
    draw_clouds(coloured, "distance to the torus", path)


if __name__ == "__main__":
    main(*sys.argv[1:])
