"""Where two surfaces meet in R^24: python examples/cyclooctane.py pointsCycloOctane.mat [picture].

The shapes of the cyclo-octane ring form a sphere and a Klein bottle that meet along two circles
(Martin, Thompson, Coutsias and Watson, 2010). Get the file from javaplex,
https://github.com/appliedtopology/javaplex, in src/matlab/for_distribution/tutorial_examples.
"""

import sys

import torch
from matplotlib import pyplot
from torch import Tensor

import torchmanifold as tm


def seams(points: Tensor) -> Tensor:
    """No one quadric fits two sheets, so the residuals jump where they meet."""
    fit = tm.estimate_geometry(points, 2, k=24)
    misfit = fit.residuals / fit.radii
    rough = points[misfit > 0.6 * misfit.nanquantile(0.98)]
    return tm.density_ridge(rough, 1, bandwidth=fit.radii.nanmedian().item()).points


def count_pieces(points: Tensor, gap: float) -> int:
    linked, labels = torch.cdist(points, points) < gap, torch.arange(len(points))
    while not labels.equal(lowest := labels.where(linked, len(points)).amin(1)):
        labels = lowest
    return len(labels.unique())


def main(source: str, path: str = "cyclooctane.png") -> None:
    points = tm.read_points(source)
    curves = seams(points)
    print(f"Dimension {int(tm.estimate_dimension(points))}, {count_pieces(curves, 0.5)} seams")
    ax = pyplot.figure(figsize=(6, 5), layout="constrained").add_subplot(projection="3d")
    tm.plot.cloud(points, ax=ax, s=4)
    tm.plot.cloud(curves, ax=ax, color="C3", s=10)
    ax.set_title("Cyclo-octane by PCA, and where its two pieces meet")
    ax.set_box_aspect(ax.get_box_aspect(), zoom=1.3)
    ax.set_axis_off()
    ax.figure.savefig(path, dpi=90)
    print(f"Drew {path}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
