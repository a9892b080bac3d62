"""Exact geometry of a parametrised shape, by differentiating its chart in float64."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.autograd.functional import jvp

from torchmanifold._cloud import as_integer
from torchmanifold.datasets.sample import Sample, random_stream

Chart = Callable[[Tensor], Tensor]  # (n, parameters) to (n, D)
# Uniform parameters (n, parameters), and orthonormal directions (n, parameters, d) to vary them in.
Domain = Callable[[np.random.Generator, int], tuple[Tensor, Tensor]]

_ROUND = 4096  # candidates drawn at a time


def box(*ranges: tuple[float, float]) -> Domain:
    def draw(random: np.random.Generator, n: int) -> tuple[Tensor, Tensor]:
        low, high = np.array(ranges).T
        parameters = torch.from_numpy(random.uniform(low, high, (n, len(ranges))))
        return parameters, torch.eye(len(ranges), dtype=torch.float64).expand(n, -1, -1)

    return draw


def unit_sphere(dim: int) -> Domain:
    """Its charts must normalise their input, which leaves the sphere along the directions."""

    def draw(random: np.random.Generator, n: int) -> tuple[Tensor, Tensor]:
        points = unit(torch.from_numpy(random.normal(size=(n, dim + 1))))
        # The reflection that takes the first axis to the point takes the others to its tangents.
        axes = torch.eye(dim + 1, dtype=torch.float64)
        mirror = unit(points + axes[0] * torch.where(points[:, :1] < 0, -1, 1))
        return points, axes[:, 1:] - 2 * mirror[:, :, None] * mirror[:, None, 1:]

    return draw


def unit(x: Tensor) -> Tensor:
    return x / x.square().sum(-1, keepdim=True).sqrt()


def sample_chart(
    chart: Chart, domain: Domain, reach: float, n: int, seed: int, dtype: torch.dtype | None
) -> Sample:
    """Rejection sampling by the volume element makes the points uniform on the shape."""
    n, random = as_integer(n, "n", least=0), random_stream(seed, "shape")
    with torch.inference_mode(False), torch.device("cpu"):
        kept: list[tuple[Tensor, Tensor]] = []
        ceiling = 0.0
        while sum(len(parameters) for parameters, _ in kept) <= n:
            parameters, directions = domain(random, max(_ROUND, min(n, 2**16)))
            jacobian = _jacobian(chart, parameters, directions)
            volume = torch.linalg.det(jacobian.mT @ jacobian).sqrt()
            if volume.max() > ceiling:  # what was accepted under a lower ceiling is biased
                kept, ceiling = [], 1.1 * float(volume.max())
            accepted = torch.from_numpy(random.random(len(volume))) * ceiling < volume
            kept.append((parameters[accepted], directions[accepted]))
        parameters, directions = (torch.cat(parts)[:n] for parts in zip(*kept, strict=True))

        frames, triangle = torch.linalg.qr(_jacobian(chart, parameters, directions))
        steps = torch.linalg.solve_triangular(triangle, directions, upper=True, left=False)
        rows = [_jacobian(_along(chart, step), parameters, steps) for step in steps.unbind(2)]
        hessian = torch.stack(rows, 1).mT
        form = hessian - hessian @ frames[:, None] @ frames[:, None].mT
        points = chart(parameters)
    return Sample(points, points.clone(), frames, form, reach).to(
        dtype or torch.get_default_dtype()
    )


def curve_reach(chart: Chart, start: float = 0.0, stop: float = 2 * math.pi) -> float:
    """The least Federer ratio of a curve, to about 8 digits, by zooming in on a grid of pairs."""
    own = other = torch.linspace(start, stop, 1024, dtype=torch.float64)
    window, zoom = (stop - start) / 256, torch.linspace(-1, 1, 33, dtype=torch.float64)
    with torch.inference_mode(False), torch.device("cpu"):
        for _ in range(10):
            tangents = unit(jvp(chart, own[:, None].clone(), torch.ones_like(own)[:, None])[1])[
                :, None
            ]
            chords = chart(other[:, None]) - chart(own[:, None])[:, None]
            across = chords - tangents * (tangents * chords).sum(2, keepdim=True)
            lengths = chords.norm(dim=2)
            ratios = (lengths**2 / (2 * across.norm(dim=2))).where(lengths > 2e-4, torch.inf)
            i, j = divmod(int(ratios.argmin()), len(other))
            own, other = ((best + window * zoom).clamp(start, stop) for best in (own[i], other[j]))
            window /= 4
    return float(ratios.min())


def _jacobian(chart: Chart, parameters: Tensor, directions: Tensor) -> Tensor:
    return torch.stack([jvp(chart, parameters, step)[1] for step in directions.unbind(2)], 2)


def _along(chart: Chart, step: Tensor) -> Chart:
    return lambda parameters: jvp(chart, parameters, step, create_graph=True)[1]
