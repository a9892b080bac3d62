"""A sample with its exact geometry, and what can be done to it: lifts and noise."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmanifold._cloud import as_integer, check_amount


def random_stream(seed: int, purpose: str) -> np.random.Generator:
    """A stream for each purpose, so that noise is independent of a shape with the same seed."""
    return np.random.default_rng([as_integer(seed, "seed", least=0), zlib.crc32(purpose.encode())])


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Points of a manifold, with its geometry at their noise-free positions.

    As drawn it is noiseless. The methods give the other three noise models of Genovese,
    Perone-Pacifico, Verdinelli and Wasserman. The geometry of a clutter point is NaN.

    Attributes:
        points: ``(N, D)``, with any noise.
        clean: ``(N, D)`` noise-free positions.
        frames: ``(N, D, d)`` orthonormal tangents.
        second_fundamental_form: ``(N, d, d, D)`` in the basis ``frames``.
        reach: Of the whole manifold.

    Examples:
        >>> tm.datasets.torus(900).lift(10).with_gaussian_noise(0.01).with_clutter(0.1)
        Sample(points=(1000, 10), dim=2, reach=0.7)
    """

    points: Tensor
    clean: Tensor
    frames: Tensor
    second_fundamental_form: Tensor
    reach: float

    def __repr__(self) -> str:
        return f"Sample(points={tuple(self.points.shape)}, dim={self.dim}, reach={self.reach:.4g})"

    @property
    def dim(self) -> int:
        return self.frames.shape[2]

    @property
    def projectors(self) -> Tensor:
        return self.frames @ self.frames.mT

    @property
    def mean_curvature_vector(self) -> Tensor:
        return self.second_fundamental_form.diagonal(0, 1, 2).mean(-1)

    @property
    def on_manifold(self) -> Tensor:
        """``(N,)``: false for clutter."""
        return self.clean.isfinite().all(1)

    def form_in(self, frames: Tensor) -> Tensor:
        """The second fundamental form in the exact basis nearest to estimated ``frames``."""
        left, _, right = torch.linalg.svd((self.frames.mT @ frames).nan_to_num(0))
        turn = left @ right
        return torch.einsum("nia,nijx,njb->nabx", turn, self.second_fundamental_form, turn)

    def to(self, *args: Any) -> "Sample":
        """The sample on another device or in another dtype, as ``Tensor.to``."""
        tensors = self.points, self.clean, self.frames, self.second_fundamental_form
        points, clean, frames, form = (tensor.to(*args) for tensor in tensors)
        return Sample(points, clean, frames, form, self.reach)

    def lift(self, ambient: int, *, seed: int = 0) -> "Sample":
        """The sample in R^ambient, through a random isometry."""
        shape = as_integer(ambient, "ambient", least=self.points.shape[1]), self.points.shape[1]
        basis = torch.linalg.qr(self._draw(random_stream(seed, "lift").normal(size=shape)))[0]

        def embed(vectors: Tensor) -> Tensor:
            return (vectors.double() @ basis.T).to(vectors.dtype)

        frames, form = embed(self.frames.mT).mT, embed(self.second_fundamental_form)
        return Sample(embed(self.points), embed(self.clean), frames, form, self.reach)

    def with_gaussian_noise(self, sigma: float, *, seed: int = 0) -> "Sample":
        """Add noise of standard deviation ``sigma`` to every coordinate."""
        draws = random_stream(seed, "gaussian").normal(size=self.points.shape)
        return self._moved(check_amount(sigma, "sigma") * self._draw(draws))

    def with_perpendicular_noise(self, radius: float, *, seed: int = 0) -> "Sample":
        """Move each point uniformly within the normal ball of this ``radius``."""
        random, (count, ambient) = random_stream(seed, "perpendicular"), self.points.shape
        draws, frames = self._draw(random.normal(size=(count, ambient, 1))), self.frames.double()
        normal = (draws - frames @ (frames.mT @ draws))[..., 0]
        lengths = self._draw(random.random((count, 1))) ** (1 / (ambient - self.dim))
        steps = check_amount(radius, "radius") * lengths * normal / normal.norm(dim=1, keepdim=True)
        return self._moved(steps.nan_to_num(0))

    def with_clutter(self, share: float, *, margin: float = 0.1, seed: int = 0) -> "Sample":
        """Append points until this ``share`` of all is uniform in the bounding box.

        The box grows on every side by ``margin`` times its longest edge.
        """
        if not 0 <= share < 1:
            raise ValueError(f"share must be at least 0 and below 1, got {share}.")
        count = round(len(self.points) * share / (1 - share))
        if not count:
            return self
        low, high = self.points.aminmax(dim=0)
        room = check_amount(margin, "margin") * (high - low).max()
        draws = self._draw(random_stream(seed, "clutter").random((count, len(low))))
        clutter = (low - room + draws * (high - low + 2 * room)).to(low.dtype)
        clean, frames, form = (
            torch.cat([part, part.new_full((count, *part.shape[1:]), torch.nan)])
            for part in (self.clean, self.frames, self.second_fundamental_form)
        )
        return Sample(torch.cat([self.points, clutter]), clean, frames, form, self.reach)

    def _draw(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.points.device)

    def _moved(self, steps: Tensor) -> "Sample":
        return replace(self, points=(self.points + steps).to(self.points.dtype))
