"""What the examples share: a fair comparison, cheap baselines, and the error of a surface."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import torchmanifold as tm

Scores = dict[str, float]  # the first is the one to minimise
Run = Callable[[str, Any, int], Scores]  # a method, one of its settings and a seed


def compare(
    run: Run,
    grids: Mapping[str, Sequence[Any]],
    tuning: Sequence[int],
    testing: Sequence[int],
    decimals: int = 1,
) -> dict[str, Any]:
    """Tune each method on some seeds, and print its mean and spread on others."""
    chosen = {}
    for method, grid in grids.items():

        def cost(setting: Any, method: str = method) -> float:
            return sum(next(iter(run(method, setting, seed).values())) for seed in tuning)

        chosen[method] = best = min(grid, key=cost) if len(grid) > 1 else grid[0]
        results = [run(method, best, seed) for seed in testing]
        if len(chosen) == 1:
            print(f"| Method | Setting | {' | '.join(results[0])} |")
            print("|---" * (2 + len(results[0])) + "|")
        table = torch.tensor([list(scores.values()) for scores in results])
        cells = [
            f"{m:.{decimals}f} ± {s:.{decimals}f}"
            for m, s in zip(table.mean(0), table.std(0), strict=True)
        ]
        print(f"| {method} | {'' if best is None else best} | {' | '.join(cells)} |", flush=True)
    return chosen


class NeighbourPenalty(nn.Module):
    """The cheap baselines, on the graph of each point's ``k`` nearest others."""

    def __init__(self, kind: str, k: int = 12) -> None:
        super().__init__()
        self.kind, self.k = kind, k

    def forward(self, points: Tensor) -> Tensor:
        clouds = points.reshape(-1, *points.shape[-2:])
        index = tm.knn(clouds.detach(), self.k + 1).indices[..., 1:]
        offsets = clouds[torch.arange(len(clouds))[:, None, None], index] - clouds[:, :, None]
        if self.kind == "Laplacian":
            return offsets.mean(2).square().sum(2).mean()
        squared = offsets.square().sum(3)
        if self.kind == "Edge length":
            return squared.mean()
        width = squared.detach().mean()
        return width * (-squared / width).exp().mean()


def heights(points: Tensor, dense: tm.datasets.Sample) -> Tensor:
    """``(N, D)`` from the true manifold to each point, across the plane of its nearest sample."""
    nearest = tm.knn(dense.clean, 1, queries=points.detach()).indices[:, 0]
    chords, frames = points.detach() - dense.clean[nearest], dense.frames[nearest]
    return chords - (frames @ (frames.mT @ chords[..., None]))[..., 0]


def surface_scores(points: Tensor, dense: tm.datasets.Sample) -> Scores:
    """RMS distances in thousandths: to the manifold, and from it, which exposes holes."""
    gaps = tm.knn(points.detach(), 1, queries=dense.clean).distances
    error = heights(points, dense).square().sum(1).mean().sqrt()
    return {"Error": 1e3 * error.item(), "Gaps": 1e3 * gaps.square().mean().sqrt().item()}


def draw_clouds(clouds: Mapping[str, tuple[Tensor, Tensor]], label: str, path: str) -> None:
    """One panel for each cloud of 3-D points and their values, on one scale."""
    figure = Figure(figsize=(3.4 * len(clouds) + 1, 3.4), layout="constrained")
    top = max(values.quantile(0.95).item() for _, values in clouds.values())
    for place, (title, (points, values)) in enumerate(clouds.items(), 1):
        axes = figure.add_subplot(1, len(clouds), place, projection="3d", title=title)
        dots = axes.scatter(*points.detach().T, c=values, s=6, vmin=0, vmax=top, depthshade=False)
        axes.set_aspect("equal")
        axes.set_box_aspect(axes.get_box_aspect(), zoom=1.25)
        axes.view_init(40, -80)
        axes.set_axis_off()
    figure.colorbar(dots, ax=figure.axes, label=label, shrink=0.8)
    figure.savefig(path, dpi=90)
    print(f"\nDrew {path}")


def train(network: Any, data: Any, steps: int, **options: Any) -> None:
    """Lightning, without its logs and files."""
    from pytorch_lightning import Trainer

    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning")
    silent = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    trainer = Trainer(
        accelerator="cpu",
        max_steps=steps,
        limit_val_batches=0,
        enable_model_summary=False,
        **silent,
        **options,
    )
    trainer.fit(network, data)
