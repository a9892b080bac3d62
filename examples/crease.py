"""Spread ten labels over a sheet whose class changes at a fold: python examples/crease.py [png]."""

import itertools
import sys
from typing import Any

import torch
from comparison import Scores, compare, draw_clouds
from torch import Tensor

import torchmanifold as tm

POINTS, LABELS, DRAWS = 800, 10, 10
GRIDS = {
    "Nearest label": [None],
    "Isotropic Laplacian": [(k, 0) for k in (5, 6, 8, 10, 12, 16, 24, 32, 48)],  # edges, strength
    "Curvature Laplacian": list(itertools.product((8, 12, 24), (3, 6, 12))),
}


def folded_sheet(seed: int) -> tuple[Tensor, Tensor]:
    random = torch.Generator().manual_seed(seed)
    u, v = 2 * torch.rand(2, POINTS, generator=random, dtype=torch.float64) - 1
    points = torch.stack([u / 2**0.5, v, u.abs() / 2**0.5], 1)
    return points + 0.005 * torch.randn(POINTS, 3, generator=random), (u > 0).double()


def predictions(setting: Any, seed: int) -> list[Tensor]:
    """The classes found from each of several draws of the labelled points."""
    (points, classes), random = folded_sheet(seed), torch.Generator().manual_seed(seed)
    if setting is not None:
        neighbours, strength = setting
        laplacian = tm.curvature_laplacian(points, 2, neighbours=neighbours, strength=strength)
    found = []
    for _ in range(DRAWS):
        order = torch.randperm(POINTS, generator=random)
        known = torch.cat([order[classes[order] == c][: LABELS // 2] for c in (0, 1)])
        if setting is None:
            found.append(classes[known][tm.knn(points[known], 1, queries=points).indices[:, 0]])
            continue
        # The smoothest function that agrees with the labels.
        pull = torch.full_like(classes, 1e-9).index_fill(0, known, 1e3)
        targets = torch.zeros_like(classes).index_copy(0, known, classes[known] - 0.5)
        found.append((torch.linalg.solve(pull.diag() + laplacian, pull * targets) > 0).double())
    return found


def run(_: str, setting: Any, seed: int) -> Scores:
    wrong = torch.stack(predictions(setting, seed)) != folded_sheet(seed)[1]
    return {"Error, %": 100 * wrong.double().mean().item()}


def main(path: str = "crease.png") -> None:
    best = compare(run, GRIDS, (0, 1, 2), range(3, 8))
    points, classes = folded_sheet(3)
    shares = {
        name: (torch.stack(predictions(best[name], 3)) - classes).abs().mean(0) for name in best
    }
    draw_clouds({name: (points, x) for name, x in shares.items()}, "share of draws wrong", path)


if __name__ == "__main__":
    main(*sys.argv[1:])
