"""Learn a surface in R^10 from 100 noisy points: python examples/autoencoder.py [picture.png]."""

import functools
import sys
from typing import Any

import torch
from comparison import (
    NeighbourPenalty,
    Scores,
    compare,
    draw_clouds,
    heights,
    surface_scores,
    train,
)
from pytorch_lightning import LightningModule
from torch import Tensor, nn

import torchmanifold as tm
from torchmanifold.lightning import Autoencoder, Regularizer, ShapeData

GRIDS = {
    "No penalty": [None],
    "Weight decay": [3e-4, 1e-3, 3e-3, 1e-2],
    "Laplacian": [0.03, 0.1, 0.3, 1],
    "Curvature loss": [0.03, 0.1, 0.3, 1],
}


class WeightDecay(nn.Module):
    def __init__(self, network: LightningModule) -> None:
        super().__init__()
        self.matrices = [p for p in network.parameters() if p.ndim == 2]

    def forward(self, _: Tensor) -> Tensor:
        return sum(matrix.square().sum() for matrix in self.matrices)


@functools.cache
def decoded(method: str, weight: Any, seed: int) -> Tensor:
    torch.manual_seed(seed)
    network = Autoencoder(ambient=10, dim=2)
    if weight is not None:
        losses = {
            "Weight decay": WeightDecay(network),
            "Laplacian": NeighbourPenalty("Laplacian"),
            "Curvature loss": tm.nn.CurvatureLoss(2, penalty="huber"),
        }
        network.regularizers.append(Regularizer(losses[method], weight))
    data = ShapeData("ellipsoid", 100, noise=0.1, ambient=10, batch_size=100, seed=seed)
    train(network, data, 800, gradient_clip_val=1.0)
    return network.sample(4000, seed=10**6).detach()


@functools.cache
def truth(seed: int) -> tm.datasets.Sample:
    return tm.datasets.ellipsoid(20_000, seed=99).lift(10, seed=seed)


def run(method: str, weight: Any, seed: int) -> Scores:
    return surface_scores(decoded(method, weight, seed), truth(seed))


def main(path: str = "autoencoder.png") -> None:
    best = compare(run, GRIDS, (0, 1), range(2, 7))
    axes = torch.linalg.svd(truth(2).clean, full_matrices=False)[2][:3].T
    clouds = {method: decoded(method, weight, 2) for method, weight in best.items()}
    coloured = {name: (x @ axes, heights(x, truth(2)).norm(dim=1)) for name, x in clouds.items()}
    draw_clouds(coloured, "distance to the surface", path)


if __name__ == "__main__":
    main(*sys.argv[1:])
