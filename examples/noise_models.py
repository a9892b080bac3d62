"""Each estimator under the four noise models: python examples/noise_models.py [picture.png].

The models are those of Genovese, Perone-Pacifico, Verdinelli and Wasserman.
"""

import statistics
import sys
from collections.abc import Callable

import torch
from matplotlib.figure import Figure
from torch import Tensor

import torchmanifold as tm
from torchmanifold.datasets import Sample

SIZES, SEEDS = (500, 2000, 8000, 32_000), (0, 1, 2)
TRUTH = tm.datasets.trefoil(200_000, seed=99).points
PROBES = TRUTH[tm.farthest_points(TRUTH, 10_000)]  # so distances below 0.003 do not show

MODELS: dict[str, Callable[[Sample, int], Sample]] = {
    "Noiseless": lambda sample, seed: sample,
    "Half clutter": lambda sample, seed: sample.with_clutter(0.5, seed=seed),
    "Perpendicular, 0.15": lambda sample, seed: sample.with_perpendicular_noise(0.15, seed=seed),
    "Gaussian, 0.075": lambda sample, seed: sample.with_gaussian_noise(0.075, seed=seed),
}


def surface(points: Tensor) -> Tensor:
    """The whole fitted curve: new samples, and the feet of the true curve, to fill their gaps."""
    fitted = tm.nn.FittedManifold(points, 1)
    return torch.cat([fitted.sample(2000), fitted(PROBES)])


ESTIMATORS: dict[str, Callable[[Tensor], Tensor]] = {
    "The samples": lambda points: points,
    "FittedManifold": surface,
    "declutter, then FittedManifold": lambda points: surface(points[tm.declutter(points, 1)]),
    "density_ridge": lambda points: tm.density_ridge(points, 1).points,
}


def error(model: str, estimator: str, n: int, seed: int) -> float:
    points = MODELS[model](tm.datasets.trefoil(n, seed=seed), seed).points
    return tm.hausdorff_distance(ESTIMATORS[estimator](points), TRUTH).item()


def main(path: str = "noise_models.png") -> None:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    panels = figure.subplots(1, len(MODELS), sharey=True)
    for ax, model in zip(panels, MODELS, strict=True):
        for estimator, marker in zip(ESTIMATORS, "os+^", strict=True):
            errors = [
                statistics.median(error(model, estimator, n, s) for s in SEEDS) for n in SIZES
            ]
            print(f"{model:<20} {estimator:<31}", *(f"{x:.4f}" for x in errors), flush=True)
            ax.loglog(SIZES, errors, marker=marker, label=estimator)
        ax.set(title=model, xlabel="points on the knot")
    panels[0].set_ylabel("Hausdorff distance")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=85)
    print(f"Drew {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
