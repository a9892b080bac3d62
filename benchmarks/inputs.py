"""The clouds and calls that several tables share."""

import os
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import torchmanifold as tm

K = 24
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def torus(n: int, device: str = "cpu", noise: float = 0.0) -> Tensor:
    """Not uniform in area, but quick to draw by the million."""
    random = torch.Generator().manual_seed(n)
    u, v = 2 * torch.pi * torch.rand(2, n, generator=random)
    ring = 2 + 0.7 * v.cos()
    points = torch.stack([ring * u.cos(), ring * u.sin(), 0.7 * v.sin()], 1)
    return (points + noise * torch.randn(n, 3, generator=random)).to(device)


def lumpy(n: int, device: str = "cpu", noise: float = 0.0) -> Tensor:
    """A closed surface that no default was chosen on. The noise is in spacings between points."""
    random = torch.Generator().manual_seed(n + 1)
    unit = torch.nn.functional.normalize(torch.randn(n, 3, generator=random))
    points = unit * (1 + 0.15 * (3 * unit[:, :1] + 1).sin() * (4 * unit[:, 1:2]).cos())
    return (points + noise * (13 / n) ** 0.5 * torch.randn(n, 3, generator=random)).to(device)


def scans() -> dict[str, Tensor]:
    """Centred and in float32, which is all that pgeof takes."""
    found = {"shuffled torus": tm.datasets.torus(200_000).points}
    for name in ("bun000.ply", "autzen_trim.laz") if "TORCHMANIFOLD_DATA" in os.environ else ():
        found[name] = tm.read_points(Path(os.environ["TORCHMANIFOLD_DATA"]) / name)
    return {
        f"{name}, {len(x):,}": (x - x.mean(0)).float().contiguous() for name, x in found.items()
    }


def curvatures(points: Tensor, k: int | None = K, batch: Tensor | None = None) -> Tensor:
    return tm.estimate_geometry(points, 2, k=k, batch=batch).principal_curvatures


def with_backward(function: Callable[[Tensor], Tensor], points: Tensor) -> Callable[[], None]:
    """With the gradient of half the result's square."""

    def call() -> None:
        result = function(points.detach().requires_grad_())
        result.backward(result.detach())

    return call
