"""Two small networks that the configs and the examples train."""

from typing import Any

import geoopt
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from torchmanifold.lightning.regularizer import Regularizer
from torchmanifold.search import knn


class _Regularized(LightningModule):
    """Trains on a fit to its input, plus regularizers of the surface that it makes."""

    def __init__(self, regularizers: list[Regularizer] | None, learning_rate: float) -> None:
        super().__init__()
        self.regularizers, self.learning_rate = nn.ModuleList(regularizers), learning_rate

    def fit_and_surface(self, points: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def training_step(self, points: Tensor, _: int) -> Tensor:
        misfit, surface = self.fit_and_surface(points)
        self.log("train/misfit", misfit, prog_bar=True)
        return misfit + sum(regularizer(self, surface) for regularizer in self.regularizers)

    def validation_step(self, points: Tensor, _: int) -> None:
        self.log("val/misfit", self.fit_and_surface(points)[0], prog_bar=True, sync_dist=True)

    def configure_optimizers(self) -> Any:
        # The same as Adam, unless a subclass adds manifold parameters.
        optimizer = geoopt.optim.RiemannianAdam(self.parameters(), self.learning_rate)
        steps = self.trainer.estimated_stepping_batches

        def share(step: int) -> float:
            """Of the step alone, so that a resumed run follows its own new length."""
            return min(1.0, 0.02 + 2 * (1 - step / steps))

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class Autoencoder(_Regularized):
    """Codes a closed manifold on a sphere. The regularizers see fresh codes, decoded.

    Args:
        ambient: The points' coordinates.
        dim: The manifold's dimension.
        hidden: Units in a layer.
        fresh: Codes drawn at each step.
    """

    def __init__(
        self,
        ambient: int,
        dim: int,
        hidden: int = 64,
        fresh: int = 256,
        regularizers: list[Regularizer] | None = None,
        learning_rate: float = 1e-2,
    ) -> None:
        super().__init__(regularizers, learning_rate)
        self.save_hyperparameters(ignore="regularizers", logger=False)
        self.dim, self.fresh = dim, fresh
        self.encoder = _perceptron(ambient, hidden, dim + 1)
        self.decoder = _perceptron(dim + 1, hidden, ambient)

    def forward(self, points: Tensor) -> Tensor:
        return self.decoder(nn.functional.normalize(self.encoder(points), dim=-1))

    def sample(self, count: int, seed: int) -> Tensor:
        """Decode codes that are uniform on the sphere."""
        codes = torch.randn(count, self.dim + 1, generator=torch.Generator().manual_seed(seed))
        return self.decoder(nn.functional.normalize(codes).to(next(self.parameters())))

    def fit_and_surface(self, points: Tensor) -> tuple[Tensor, Tensor]:
        seed = self.global_step * self.trainer.world_size + self.global_rank
        return (self(points) - points).square().sum(-1).mean(), self.sample(self.fresh, seed)


class Denoiser(_Regularized):
    """Moves each point of ``(B, N, D)`` clouds by a learned mix of the offsets to its neighbours.

    It never sees a clean point: the misfit holds it to its input, and the regularizers smooth.
    It follows any rigid motion or scaling of a cloud.

    Args:
        k: Neighbours of a point.
        hidden: Units in a layer.
        rounds: Moves, each with its own weights.
    """

    def __init__(
        self,
        k: int = 32,
        hidden: int = 16,
        rounds: int = 2,
        regularizers: list[Regularizer] | None = None,
        learning_rate: float = 1e-2,
    ) -> None:
        super().__init__(regularizers, learning_rate)
        self.save_hyperparameters(ignore="regularizers", logger=False)
        self.k, self.moves = k, nn.ModuleList(_Move(hidden) for _ in range(rounds))

    def forward(self, points: Tensor) -> Tensor:
        return self._denoise(points)[0]

    def fit_and_surface(self, points: Tensor) -> tuple[Tensor, Tensor]:
        moved, radii = self._denoise(points)
        return ((moved - points) / radii).square().sum(-1).mean(), moved

    def _denoise(self, points: Tensor) -> tuple[Tensor, Tensor]:
        if points.ndim != 3 or points.shape[1] < self.k:
            raise ValueError(
                f"The denoiser takes (B, N, D) clouds of at least k={self.k} points, got "
                f"{tuple(points.shape)}. Give the data module clouds or cloud_size."
            )
        distances, index = knn(points.detach(), self.k)
        rows = (
            index + points.shape[1] * torch.arange(len(points), device=self.device)[:, None, None]
        )
        radii = distances[..., -1:].clamp_min(torch.finfo(distances.dtype).tiny ** 0.5)
        for move in self.moves:
            points = move(points, rows, radii)
        return points, radii


class _Move(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.mix = _perceptron(5, hidden, 1)

    def forward(self, points: Tensor, rows: Tensor, radii: Tensor) -> Tensor:
        near = points.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, -1)
        offsets = (near - points[:, :, None]) / radii[..., None]
        mean = offsets.mean(2, keepdim=True)
        spread = offsets - mean
        stretched = spread @ (spread.mT @ spread) / rows.shape[2]
        pairs = (offsets, offsets), (spread, spread), (spread, 4 * mean), (spread, 4 * stretched)
        products = [(a * b).sum(3) for a, b in (*pairs, (stretched, 16 * mean))]
        shares = self.mix(torch.stack(products, 3))
        return points + radii * (shares * offsets).mean(2)


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.SiLU(),
        nn.Linear(hidden, hidden),
        nn.SiLU(),
        nn.Linear(hidden, outputs),
    )
