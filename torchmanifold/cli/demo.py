"""``torchmanifold demo``."""

from pathlib import Path

import torch
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d import Axes3D
from torch import Tensor

from torchmanifold import datasets
from torchmanifold.geometry import estimate_geometry, estimate_reach

_PICTURE = Path("torchmanifold-demo.png")


def run(output: Path | None, force: bool) -> None:
    if output is not None and output.exists() and not force:
        raise ValueError(f"{output} exists. Pass --force to replace it.")
    print("A torus of 40,000 points with noise 0.002. A first run also compiles the kernels.")
    torus = datasets.torus(40_000, major=1.0, minor=0.6).with_gaussian_noise(0.002)
    geometry = estimate_geometry(torus.points, orient="outward")
    reach = estimate_reach(torus.points)

    sines = torch.linalg.matrix_norm(geometry.projectors - torus.projectors) / 2**0.5
    exact = torus.form_in(geometry.frames).flatten(1)
    errors = (geometry.second_fundamental_form.flatten(1) - exact).norm(dim=1) / exact.norm(dim=1)
    cause = "a bottleneck" if reach.is_bottleneck else "curvature"
    print(f"  chosen     dim {geometry.dim}, k {int(geometry.k)}, degree {int(geometry.degree)}")
    print(f"  tangents   median error {sines.asin().rad2deg().median():.2f} degrees")
    print(f"  curvature  median error {errors.median():.1%}")
    print(f"  reach      {reach.value:.4f} against the exact {torus.reach:.4f}, set by {cause}")

    figure = Figure(figsize=(10, 3.4), dpi=100)
    _draw(figure, 0, torus.points, geometry.gaussian_curvature, "Gaussian curvature", "coolwarm")
    _draw(figure, 1, torus.points, reach.local, "Local reach", "viridis")
    figure.savefig(output or _PICTURE)
    print(f"Saved {output or _PICTURE}")


def _draw(
    figure: Figure, panel: int, points: Tensor, values: Tensor, title: str, colours: str
) -> None:
    axes: Axes3D = figure.add_axes((0.5 * panel, 0.0, 0.41, 0.92), projection="3d")
    norm = TwoSlopeNorm(0.0) if values.min() < 0 else None
    dots = axes.scatter(
        *points.T.numpy(),
        c=values.numpy(),
        s=14,
        linewidths=0,
        cmap=colours,
        norm=norm,
        depthshade=False,
    )
    axes.set_box_aspect(points.amax(0) - points.amin(0), zoom=1.45)
    axes.view_init(elev=52)
    axes.set_axis_off()
    dots.set_clip_on(False)
    figure.text(0.5 * panel + 0.205, 0.93, title, ha="center", size=13)
    figure.colorbar(dots, figure.add_axes((0.5 * panel + 0.43, 0.15, 0.012, 0.65)))
