"""The pictures of docs/concepts.md: python examples/concepts.py [folder]."""

import sys
from pathlib import Path

from matplotlib import pyplot
from matplotlib.figure import Figure

import torchmanifold as tm


def scale() -> Figure:
    sample = tm.datasets.ellipsoid(3000, (2, 1))
    points, exact = sample.with_gaussian_noise(0.01).points, sample.second_fundamental_form
    angles, order = (points[:, 1]).atan2(points[:, 0] / 2).rad2deg().sort()
    figure, panels = pyplot.subplots(1, 3, figsize=(10, 3), sharey=True, layout="constrained")
    for ax, k in zip(panels, (60, None, 1200), strict=True):
        g = tm.estimate_geometry(points, 1, k=k)
        ax.plot(angles, g.max_curvature[order], ".", markersize=2, label="estimated")
        ax.plot(angles, exact.flatten(1).norm(dim=1)[order], "k", linewidth=1, label="exact")
        title = f"k = {k}" if k else f"Automatic: k = {int(g.k)}, degree {int(g.degree)}"
        ax.set(title=title, xlabel="degrees around an ellipse", ylim=(0, 3))
    panels[0].set_ylabel("curvature")
    panels[2].legend(markerscale=4)
    return figure


def curvature() -> Figure:
    points = tm.datasets.torus(40_000).points
    points = points[points[:, 2] > 0]
    g = tm.estimate_geometry(points)
    figure = pyplot.figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, subplot_kw={"projection": "3d"})
    tm.plot.frames(points, g.principal_directions, ax=tm.plot.cloud(points, ax=left, color="0.9"))
    tm.plot.cloud(points, g.gaussian_curvature, label="Gaussian curvature", ax=right, s=8)
    for ax in (left, right):
        ax.view_init(50)
        ax.set_box_aspect(ax.get_box_aspect(), zoom=1.3)
        ax.set_axis_off()
    return figure


def reach() -> Figure:
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 2.8), layout="constrained")
    shapes = tm.datasets.ellipsoid(3000, (2, 1)), tm.datasets.dumbbell(3000)
    for ax, sample in zip(panels, shapes, strict=True):
        found = tm.estimate_reach(sample.points)
        tm.plot.reach(sample.points, found, ax=tm.plot.cloud(sample.points, ax=ax, s=2))
        cause = "a bottleneck" if found.is_bottleneck else "curvature"
        ax.set_title(f"Reach {found.value:.2f}, set by {cause}")
    return figure


def main(folder: str = ".") -> None:
    for draw in (scale, curvature, reach):
        draw().savefig(Path(folder) / f"{draw.__name__}.png", dpi=85)


if __name__ == "__main__":
    main(*sys.argv[1:])
