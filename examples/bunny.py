"""Mesh a raw range scan: python examples/bunny.py bun000.ply [picture].

Get bun000.ply from the Stanford Computer Graphics Laboratory's 3D Scanning Repository,
https://graphics.stanford.edu/data/3Dscanrep/. It is for research, not for commercial use.
"""

import sys

from matplotlib import pyplot

import torchmanifold as tm


def main(source: str, path: str = "bunny.png") -> None:
    points = tm.read_points(source, ["z", "x", "y"])  # upright, for matplotlib
    mesh = tm.triangulate(points)
    print(mesh)
    figure = pyplot.figure(figsize=(10, 5), layout="constrained")
    left, right = figure.subplots(1, 2, subplot_kw={"projection": "3d"})
    curvature = tm.estimate_geometry(points, orient=(1, 0, 0.1)).mean_curvature
    tm.plot.cloud(points, curvature, label="mean curvature, 1/m", ax=left, s=3)
    tm.plot.mesh(mesh, ax=right, antialiased=False)
    for ax, title in (left, "The scan"), (right, "Its mesh, with the boundary in red"):
        ax.view_init(0, 0)
        ax.set_box_aspect(ax.get_box_aspect(), zoom=1.5)
        ax.set_title(title)
        ax.set_axis_off()
    figure.savefig(path, dpi=90)
    print(f"Drew {path}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
