"""Plate boundaries as the ridge of earthquakes: python examples/earthquakes.py FILE.csv [picture].

Get FILE.csv from the USGS catalogue, https://earthquake.usgs.gov/earthquakes/search/: half a year
of events of magnitude 2.5 and more, as CSV.
"""

import math
import sys

import torch
from matplotlib import pyplot
from torch import Tensor

import torchmanifold as tm

BANDWIDTH = math.radians(2.5)  # about the width of a subduction zone


def on_globe(degrees: Tensor) -> Tensor:
    """Unit vectors, for which the date line is no edge."""
    longitude, latitude = degrees.deg2rad().unbind(1)
    ring = latitude.cos()
    return torch.stack([ring * longitude.cos(), ring * longitude.sin(), latitude.sin()], 1)


def on_map(points: Tensor) -> Tensor:
    """Degrees, with the Pacific in the middle."""
    x, y, z = points.unbind(1)
    return torch.stack([y.atan2(x) % math.tau, z.atan2(x.hypot(y))], 1).rad2deg()


def boundaries(events: Tensor) -> tm.Ridge:
    # A swarm of aftershocks says no more about a boundary than one event does.
    sites = events[tm.farthest_points(events, spacing=BANDWIDTH / 8)]
    return tm.density_ridge(sites, 1, bandwidth=BANDWIDTH, min_density=0.015)


def main(source: str, path: str = "earthquakes.png") -> None:
    events = on_globe(tm.read_points(source, ["longitude", "latitude"]))
    ridge = boundaries(events)
    print(f"{len(events):,} events, {ridge}")
    ax = pyplot.figure(figsize=(10, 5), layout="constrained").add_subplot()
    tm.plot.cloud(on_map(events), ax=ax, s=5)
    tm.plot.cloud(on_map(ridge.points[ridge.converged]), ax=ax, color="C3", s=3)
    ax.set(xlim=(0, 360), xlabel="degrees east", ylabel="degrees north")
    ax.set_title("Earthquakes (USGS) and their density ridge")
    ax.figure.savefig(path, dpi=90)
    print(f"Drew {path}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
