"""The shapes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchmanifold._cloud import as_integer
from torchmanifold.datasets.charts import Chart, box, curve_reach, sample_chart, unit, unit_sphere
from torchmanifold.datasets.sample import Sample, random_stream

_TURN = (0.0, 2 * math.pi)

DType = torch.dtype | None


def sphere(
    n: int, dim: int = 2, *, radius: float = 1.0, seed: int = 0, dtype: DType = None
) -> Sample:
    """The sphere of dimension ``dim`` in R^(dim + 1). Its reach is its radius."""
    _check_positive(radius=radius)
    dim, n = as_integer(dim, "dim", least=1), as_integer(n, "n", least=0)
    normals, frames = unit_sphere(dim)(random_stream(seed, "shape"), n)
    form = -torch.eye(dim)[:, :, None] * normals[:, None, None] / radius
    exact = Sample(radius * normals, radius * normals, frames, form, radius)
    return exact.to(dtype or torch.get_default_dtype())


def ellipsoid(
    n: int, axes: Sequence[float] = (1.5, 1.2, 0.9), *, seed: int = 0, dtype: DType = None
) -> Sample:
    """The ellipsoid with these semi-axes. Its reach is shortest^2 / longest, set by curvature."""
    if len(axes) < 2:
        raise ValueError(f"axes must hold at least two lengths, got {axes}.")
    _check_positive(axes=min(axes))
    stretch, reach = torch.tensor(axes, dtype=torch.float64), min(axes) ** 2 / max(axes)
    return sample_chart(
        lambda x: stretch * unit(x), unit_sphere(len(axes) - 1), reach, n, seed, dtype
    )


def torus(
    n: int, *, major: float = 2.0, minor: float = 0.7, seed: int = 0, dtype: DType = None
) -> Sample:
    """A ring in R^3. Its reach is the radius of the tube or of the hole, whichever is smaller."""
    if not 0 < minor < major < math.inf:
        raise ValueError(f"A torus needs 0 < minor < major, got {minor} and {major}.")

    def chart(angles: Tensor) -> Tensor:
        u, v = angles.unbind(1)
        ring = major + minor * v.cos()
        return torch.stack([ring * u.cos(), ring * u.sin(), minor * v.sin()], 1)

    return sample_chart(chart, box(_TURN, _TURN), min(minor, major - minor), n, seed, dtype)


def clifford_torus(
    n: int, dim: int = 2, *, radius: float = 1.0, seed: int = 0, dtype: DType = None
) -> Sample:
    """The flat product of ``dim`` circles in R^(2 dim). Its reach is their radius."""
    _check_positive(radius=radius)

    def chart(angles: Tensor) -> Tensor:
        return radius * torch.stack([angles.cos(), angles.sin()], 2).flatten(1)

    return sample_chart(
        chart, box(*[_TURN] * as_integer(dim, "dim", least=1)), radius, n, seed, dtype
    )


def trefoil(n: int, *, seed: int = 0, dtype: DType = None) -> Sample:
    """A knotted curve in R^3. Its reach, 0.607, is a bottleneck between two strands."""

    def chart(t: Tensor) -> Tensor:
        coordinates = t.sin() + 2 * (2 * t).sin(), t.cos() - 2 * (2 * t).cos(), -(3 * t).sin()
        return torch.cat(coordinates, 1)

    return sample_chart(chart, box(_TURN), curve_reach(chart), n, seed, dtype)


def swiss_roll(n: int, *, height: float = 21.0, seed: int = 0, dtype: DType = None) -> Sample:
    """A rolled sheet in R^3, with a boundary. Its reach is half the gap at its inner edge."""
    _check_positive(height=height)
    turns = 1.5 * math.pi, 4.5 * math.pi

    def spiral(t: Tensor) -> Tensor:
        return t * torch.cat([t.cos(), t.sin()], 1)

    def chart(parameters: Tensor) -> Tensor:
        return torch.cat([spiral(parameters[:, :1]), parameters[:, 1:]], 1)[:, [0, 2, 1]]

    return sample_chart(chart, box(turns, (0, height)), curve_reach(spiral, *turns), n, seed, dtype)


def klein_bottle(n: int, *, seed: int = 0, dtype: DType = None) -> Sample:
    """In R^4: a unit circle that turns over as it goes around one of radius 3. Its reach is 1."""

    def chart(angles: Tensor) -> Tensor:
        u, v = angles.unbind(1)
        ring, twist = 3 + v.cos(), u / 2
        return torch.stack(
            [ring * u.cos(), ring * u.sin(), v.sin() * twist.cos(), v.sin() * twist.sin()], 1
        )

    return sample_chart(chart, box(_TURN, _TURN), 1.0, n, seed, dtype)


def so3(n: int, *, seed: int = 0, dtype: DType = None) -> Sample:
    """Rotation matrices in R^9. Every geodesic is a circle of radius sqrt(2), the reach."""

    def chart(quaternions: Tensor) -> Tensor:
        real, axis = unit(quaternions)[:, :, None].split([1, 3], 1)
        identity = torch.eye(3, dtype=axis.dtype).expand(len(axis), 3, 3)
        cross = torch.linalg.cross(identity, axis.mT.expand_as(identity))
        return ((2 * real**2 - 1) * identity + 2 * axis @ axis.mT + 2 * real * cross).flatten(1)

    return sample_chart(chart, unit_sphere(3), math.sqrt(2), n, seed, dtype)


def dumbbell(
    n: int, dim: int = 1, *, neck: float = 0.1, seed: int = 0, dtype: DType = None
) -> Sample:
    """Two lobes in R^(dim + 1). Up to ``neck=0.25``, the reach is that half-width of their neck."""
    _check_positive(neck=neck)

    def chart(x: Tensor) -> Tensor:
        along, around = unit(x)[:, :1], unit(x)[:, 1:]
        return torch.cat([2 * along, around * (neck + 2 * along**2)], 1)

    return _revolved(chart, dim, n, seed, dtype)


def bumped_sphere(
    n: int,
    dim: int = 2,
    *,
    height: float = 0.15,
    width: float = 0.25,
    seed: int = 0,
    dtype: DType = None,
) -> Sample:
    """The unit sphere with a Gaussian bump, whose tip sets the reach: the hard case for any fit."""
    _check_positive(height=height, width=width)

    def chart(x: Tensor) -> Tensor:
        return unit(x) * (1 + height * ((unit(x)[:, :1] - 1) / width**2).exp())

    return _revolved(chart, dim, n, seed, dtype)


def _revolved(chart: Chart, dim: int, n: int, seed: int, dtype: DType) -> Sample:
    """A deformed sphere that is symmetric about the first axis has the reach of its profile."""
    reach = curve_reach(lambda t: chart(torch.cat([t.cos(), t.sin()], 1)), -1.0, 2 * math.pi - 1)
    return sample_chart(chart, unit_sphere(as_integer(dim, "dim", least=1)), reach, n, seed, dtype)


def _check_positive(**lengths: float) -> None:
    for name, length in lengths.items():
        if not 0 < length < math.inf:
            raise ValueError(f"{name} must be positive and finite, got {length}.")
