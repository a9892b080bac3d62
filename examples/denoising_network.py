"""Train a denoiser without clean data: python examples/denoising_network.py [picture.png].

The network sees 16 noisy tori. It is scored on a fresh one, and on a shape that it never saw.
"""

import functools
import itertools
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
from torch import Tensor

import torchmanifold as tm
from torchmanifold.lightning import Denoiser, Regularizer, ShapeData

RADII, POINTS, NOISE = {"major": 1.0, "minor": 0.4}, 1500, 0.03
SHAPES = {
    "torus": functools.partial(tm.datasets.torus, **RADII),
    "ellipsoid": tm.datasets.ellipsoid,
}
GRIDS = {  # k, weight
    "No penalty": [None],
    "Repulsion": list(itertools.product((6, 24), (0.1, 0.3, 1))),
    "Edge length": list(itertools.product((4, 8), (5, 8, 14))),
    "Laplacian": list(itertools.product((4, 6), (6, 12, 24))),
    "Residual and reach": list(itertools.product((24, 48), (10, 20, 40))),
}


@functools.cache
def trained(method: str, setting: Any, seed: int) -> Denoiser:
    regularizers = []
    if method == "Residual and reach":
        k, weight = setting
        regularizers.append(Regularizer(tm.nn.ResidualLoss(2, k=k), weight))
        regularizers.append(Regularizer(tm.nn.ReachLoss(2, 0.3, k=k, roughness=0), weight / 100))
    elif setting is not None:
        regularizers.append(Regularizer(NeighbourPenalty(method, setting[0]), setting[1]))
    torch.manual_seed(seed)
    network = Denoiser(regularizers=regularizers)
    data = ShapeData(
        "torus", POINTS, clouds=16, noise=NOISE, options=RADII, batch_size=1, seed=seed
    )
    train(network, data, 200)
    return network


@functools.cache
def truth(shape: str) -> tm.datasets.Sample:
    return SHAPES[shape](60_000, seed=99)


def denoised(network: Denoiser, shape: str, seed: int) -> Tensor:
    noisy = SHAPES[shape](POINTS, seed=100 + seed).with_gaussian_noise(NOISE, seed=100 + seed)
    return network(noisy.points[None])[0].detach()


def run(method: str, setting: Any, seed: int) -> Scores:
    network = trained(method, setting, seed)
    seen, unseen = (surface_scores(denoised(network, s, seed), truth(s)) for s in SHAPES)
    return seen | {"Error on the ellipsoid": unseen["Error"]}


def main(path: str = "denoising_network.png") -> None:
    best = compare(run, GRIDS, (0,), (1, 2, 3))
    clouds = {name: denoised(trained(name, best[name], 1), "torus", 1) for name in best}
    coloured = {name: (x, heights(x, truth("torus")).norm(dim=1)) for name, x in clouds.items()}
    draw_clouds(coloured, "distance to the torus", path)


if __name__ == "__main__":
    main(*sys.argv[1:])
