"""Random smooth shapes with exact geometry. Each seed is a shape that nothing was tuned on."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchmanifold.datasets import Sample
from torchmanifold.datasets.charts import Chart, Domain, box, sample_chart, unit, unit_sphere

TURN = (0.0, 2 * math.pi)


def warped(chart: Chart, domain: Domain, ambient: int, n: int, seed: int) -> Sample:
    """A shape in R^ambient, bent by a sum of random plane waves. Its reach is not known."""
    draws = torch.randn(3, 6, ambient, generator=torch.Generator().manual_seed(seed)).double()
    waves, phases, pushes = 1.5 * draws[0], 10 * draws[1, :, 0], 0.04 * draws[2]

    def bent(parameters: Tensor) -> Tensor:
        x = chart(parameters)
        x = torch.nn.functional.pad(x, (0, ambient - x.shape[1]))
        return x + (x @ waves.T + phases).sin() @ pushes

    return sample_chart(bent, domain, math.nan, n, seed, None)


def _ring(angles: Tensor) -> Tensor:
    u, v = angles.unbind(1)
    ring = 1 + 0.4 * v.cos()
    return torch.stack([ring * u.cos(), ring * u.sin(), 0.4 * v.sin()], 1)


def _flat_ring(angles: Tensor) -> Tensor:
    return 0.7 * torch.cat([angles.cos(), angles.sin()], 1)


FAMILIES: dict[str, Callable[[int, int], Sample]] = {
    "loop in R^2": lambda n, seed: warped(unit, unit_sphere(1), 2, n, seed),
    "loop in R^3": lambda n, seed: warped(unit, unit_sphere(1), 3, n, seed),
    "blob": lambda n, seed: warped(unit, unit_sphere(2), 3, n, seed),
    "sheet": lambda n, seed: warped(lambda x: x, box((-1, 1), (-1, 1)), 3, n, seed),
    "ring": lambda n, seed: warped(_ring, box(TURN, TURN), 3, n, seed),
    "ring in R^4": lambda n, seed: warped(_flat_ring, box(TURN, TURN), 4, n, seed),
}


def scanned_torus(around: int, across: int) -> tuple[Tensor, Tensor]:
    """Points and normals of the default torus, on a grid that may be far finer in one direction."""
    u, v = torch.cartesian_prod(*(torch.arange(n) * TURN[1] / n for n in (around, across))).T
    normals = torch.stack([v.cos() * u.cos(), v.cos() * u.sin(), v.sin()], 1)
    return 2 * torch.stack([u.cos(), u.sin(), 0 * u], 1) + 0.7 * normals, normals


def cube(n: int, dim: int = 2) -> tuple[Tensor, Tensor]:
    """Points and normals of the boundary of [-1, 1]^(dim + 1)."""
    points = 2 * torch.rand(n, dim + 1, generator=torch.Generator().manual_seed(0)) - 1
    normals = torch.eye(dim + 1)[torch.arange(n) % (dim + 1)] * points.sign()
    return points.where(normals == 0, normals), normals
