"""Data modules. A batch is ``(B, D)`` points of one manifold, or ``(B, N, D)`` clouds."""

import glob
from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from torchmanifold import datasets
from torchmanifold._cloud import as_integer
from torchmanifold.io import read_points
from torchmanifold.search import knn


class _Tensors(LightningDataModule):
    training: Tensor
    validation: Tensor

    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self.batch_size = as_integer(batch_size, "batch_size", least=1)

    def train_dataloader(self) -> DataLoader:
        # A last, short batch might hold too few points for a patch.
        drop_last = len(self.training) > self.batch_size * self._ranks
        return self._loader(self.training, shuffle=True, drop_last=drop_last)

    def val_dataloader(self) -> DataLoader:
        return self._loader(self.validation)

    @property
    def _ranks(self) -> int:
        return 1 if self.trainer is None else self.trainer.world_size

    def _loader(self, samples: Any, **options: Any) -> DataLoader:
        return DataLoader(samples, self.batch_size, **options)


class ShapeData(_Tensors):
    """Samples of a shape in ``tm.datasets``, with Gaussian noise.

    Args:
        shape: Its name, such as ``"torus"``.
        points: Training points, or points in each cloud.
        clouds: Training clouds, if each sample is to be a whole cloud.
        noise: The standard deviation in every coordinate.
        ambient: Lifts the shape into this many dimensions.
        options: The shape's own keyword arguments.
        batch_size: On each rank.
        seed: Of the points, the noise and the lift.

    Attributes:
        sample: After ``setup``, the training points and then as many for validation, with their
            exact geometry.
    """

    def __init__(
        self,
        shape: str,
        points: int = 1024,
        *,
        clouds: int | None = None,
        noise: float = 0.0,
        ambient: int | None = None,
        options: dict[str, Any] | None = None,
        batch_size: int = 256,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size)
        shapes = [name for name in datasets.__all__ if name != "Sample"]
        if shape not in shapes:
            raise ValueError(f"There is no shape {shape!r}. Choose from {', '.join(shapes)}.")
        self.shape, self.options, self.seed = shape, options or {}, seed
        self.points, self.noise, self.ambient = (
            as_integer(points, "points", least=1),
            noise,
            ambient,
        )
        self.clouds = clouds if clouds is None else as_integer(clouds, "clouds", least=1)

    def setup(self, stage: str) -> None:
        count = 2 * self.points * (self.clouds or 1)
        sample = getattr(datasets, self.shape)(count, seed=self.seed, **self.options)
        sample = sample.lift(self.ambient, seed=self.seed) if self.ambient else sample
        self.sample = sample.with_gaussian_noise(self.noise, seed=self.seed)
        table = self.sample.points
        samples = table.unflatten(0, (-1, self.points)) if self.clouds else table
        self.training, self.validation = samples.chunk(2)


class FileData(_Tensors):
    """The finite points of files that ``read_points`` reads, in float32.

    Args:
        paths: Files or glob patterns.
        cloud_size: Cuts each file into clouds of this many neighbouring points, which cover it
            about twice over, each around the origin. Otherwise all rows are one manifold, moved
            to the origin as a whole.
        validation_share: Of the samples.
        batch_size: On each rank.
        seed: Of the cuts and the split.

    Attributes:
        centre: After ``setup`` without ``cloud_size``, the float64 mean that was subtracted.
    """

    def __init__(
        self,
        paths: list[str] | str,
        *,
        cloud_size: int | None = None,
        validation_share: float = 0.1,
        batch_size: int = 256,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size)
        if not 0 < validation_share < 1:
            raise ValueError(f"validation_share must lie between 0 and 1, got {validation_share}.")
        self.paths = [str(path) for path in (paths if isinstance(paths, list | tuple) else [paths])]
        self.cloud_size, self.validation_share, self.seed = cloud_size, validation_share, seed

    def setup(self, stage: str) -> None:
        random = torch.Generator().manual_seed(self.seed)
        parts = {path: self._samples(path, random) for path in self._files()}
        if len({part.shape[-1] for part in parts.values()}) > 1:
            widths = ", ".join(f"{path} has {part.shape[-1]}" for path, part in parts.items())
            raise ValueError(f"The files must have as many coordinates each, but {widths}.")
        samples = torch.cat(list(parts.values()))
        if len(samples) < 2:
            raise ValueError(f"{', '.join(parts)} must hold two samples or more, to split them.")
        if self.cloud_size is None:  # map coordinates would lose their detail in float32
            self.centre = samples.mean(0)
            samples = samples - self.centre
        samples = samples.float()[torch.randperm(len(samples), generator=random)]
        held = min(max(round(self.validation_share * len(samples)), 1), len(samples) - 1)
        self.validation, self.training = samples[:held], samples[held:]

    def _files(self) -> list[str]:
        files = []
        for path in self.paths:
            matches = glob.glob(glob.escape(path)) or sorted(glob.glob(path, recursive=True))
            if not matches:
                raise ValueError(f"No file matches {path}. Check the path.")
            files += matches
        return files

    def _samples(self, path: str, random: torch.Generator) -> Tensor:
        points = read_points(path).double()
        points = points[points.isfinite().all(1)]
        if self.cloud_size is None:
            return points
        if len(points) < self.cloud_size:
            raise ValueError(f"{path} has {len(points):,} points. Lower cloud_size to that.")
        seeds = torch.randperm(len(points), generator=random)[: 2 * len(points) // self.cloud_size]
        clouds = points[knn(points, self.cloud_size, queries=points[seeds]).indices]
        return clouds - clouds.mean(1, keepdim=True)
