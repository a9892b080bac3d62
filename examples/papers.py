"""Reproduce the convergence rates of three papers: python examples/papers.py [picture.png].

- Aamari and Levrard: at degree p, tangents converge as n^(-p/d) and II as n^(-(p-1)/d), for any D.
- Aamari, Kim, Chazal, Michel, Rinaldo and Wasserman: the plug-in's error in 1 / reach is at most
  n^(-1/d) at a bottleneck and n^(-2/(3d-1)) at a peak of curvature.
- Kim, Tompkin and Theobalt: Table 1 of their supplement, on the error of a fitted Hessian.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

import torchmanifold as tm
from torchmanifold import datasets as ds
from torchmanifold.fit import design_matrix, least_squares

Shape = Callable[..., ds.Sample]
CURVE = partial(ds.trefoil, dtype=torch.float64)
SURFACE = partial(ds.ellipsoid, dtype=torch.float64)
# The radius of the disc, the number of points, and the published squared error.
TABLE = (
    (10.0, 10**2, 93.03),
    (1.0, 10**3, 6.86e-2),
    (0.1, 10**4, 9.22e-5),
    (0.01, 10**5, 1.21e-7),
    (0.001, 10**6, 5.11e-11),
)


class Rate(NamedTuple):
    panel: str
    label: str
    sizes: Sequence[int]
    errors: Sequence[float]
    theory: float

    @property
    def slope(self) -> float:
        return float(np.polyfit(np.log(self.sizes), np.log(self.errors), 1)[0])


def fit_errors(sample: ds.Sample, degree: int) -> tuple[float, float]:
    """The mean errors of the tangents and of II, with three points for each coefficient."""
    k = 3 * math.comb(sample.dim + degree, degree) + 1
    g = tm.estimate_geometry(sample.points, sample.dim, k=k, degree=degree)
    tilt = (g.frames - sample.frames @ (sample.frames.mT @ g.frames)).flatten(1).norm(dim=1)
    if degree == 1:
        return tilt.nanmean().item(), math.nan
    bend = (g.second_fundamental_form - sample.form_in(g.frames)).flatten(1).norm(dim=1)
    return tilt.nanmean().item(), bend.nanmean().item()


def fit_rates(sizes: Sequence[int]) -> Iterator[Rate]:
    for dim, shape in ((1, CURVE), (2, SURFACE)):
        samples = [shape(n) for n in sizes]
        for degree in (1, 2, 3, 4):
            tangents, forms = zip(*(fit_errors(s, degree) for s in samples), strict=True)
            yield Rate(f"Tangents, d = {dim}", f"degree {degree}", sizes, tangents, -degree / dim)
            if degree > 1:
                yield Rate(f"II, d = {dim}", f"degree {degree}", sizes, forms, (1 - degree) / dim)


def ambient_rates(sizes: Sequence[int]) -> Iterator[Rate]:
    for seed, ambient in enumerate((3, 10, 100)):
        errors = [fit_errors(SURFACE(n, seed=seed).lift(ambient), 2)[0] for n in sizes]
        yield Rate("Tangents, d = 2, degree 2", f"D = {ambient}", sizes, errors, -1.0)


def reach_rates(sizes: Sequence[int], runs: int) -> Iterator[Rate]:
    cases: tuple[tuple[str, Shape, float], ...] = (
        ("bottleneck, d = 1", ds.dumbbell, -1.0),
        ("bottleneck, d = 2", partial(ds.torus, major=1.0), -1 / 2),
        ("curvature, d = 1", partial(ds.ellipsoid, axes=(2.0, 1.0)), -1.0),
        ("curvature, d = 2", ds.ellipsoid, -2 / 5),
    )
    for label, shape, theory in cases:
        whole = shape(runs * max(sizes), dtype=torch.float64)
        points, frames = (part.unflatten(0, (runs, -1)) for part in (whole.points, whole.frames))
        found = [tm.estimate_reach(points[:, :n], frames=frames[:, :n]).value for n in sizes]
        errors = [(1 / whole.reach - 1 / values).mean().item() for values in found]
        yield Rate("Plug-in reach", label, sizes, errors, theory)


def hessian_error(radius: float, count: int, runs: int) -> float:
    """Fit only the quadratic terms of 2 x^3 - y^2 + x y / 2 over a disc, as that paper does."""
    random, errors = torch.Generator().manual_seed(0), []
    for _ in range(runs):
        area, turn = torch.rand(2, count, generator=random, dtype=torch.float64)
        plane = torch.view_as_real(torch.polar(radius * area.sqrt(), 2 * math.pi * turn))
        x, y = plane.split(1, 1)
        quadratic = design_matrix(plane, 2)[:, 3:]
        xx, xy, yy = least_squares(quadratic, torch.ones_like(area), 2 * x**3 - y**2 + x * y / 2)
        errors.append((2 * xx) ** 2 + 2 * (xy - 0.5) ** 2 + (2 * yy + 2) ** 2)
    return torch.cat(errors).mean().item()


def draw(rates: Sequence[Rate], table: Sequence[float], path: str) -> None:
    figure = Figure(figsize=(15, 7.5), layout="constrained")
    titles = [*dict.fromkeys(rate.panel for rate in rates), "Kim, Tompkin and Theobalt"]
    panels = {title: figure.add_subplot(2, 4, i) for i, title in enumerate(titles, 1)}
    for rate in rates:
        axes, sizes = panels[rate.panel], np.array(rate.sizes)
        label = f"{rate.label}: {rate.slope:.2f} (theory {rate.theory:.2f})"
        (line,) = axes.loglog(sizes, rate.errors, "o-", label=label)
        bound = rate.errors[0] * (sizes / sizes[0]) ** rate.theory
        axes.loglog(sizes, bound, ":", color=line.get_color())
    _, counts, published = zip(*TABLE, strict=True)
    panels[titles[-1]].loglog(counts, table, "o-", label="measured")
    panels[titles[-1]].loglog(counts, published, "x:", label="published")
    for title, axes in panels.items():
        axes.set(title=title, xlabel="points", ylabel="error")
        axes.tick_params(which="minor", labelbottom=False, labelleft=False)
        axes.legend(fontsize=8, loc="lower left")
    figure.savefig(path, dpi=90)


def main(path: str = "papers.png") -> None:
    sizes = (1000, 2000, 4000, 8000, 16000)
    rates = [*fit_rates(sizes), *ambient_rates(sizes), *reach_rates((250, 500, 1000, 2000), 40)]
    print(f"{'':46}{'slope':>7}{'theory':>8}")
    for rate in rates:
        print(f"{rate.panel:27}{rate.label:19}{rate.slope:7.2f}{rate.theory:8.2f}")
    table = [hessian_error(radius, count, 100) for radius, count, _ in TABLE]
    print(f"\n{'radius':>8}{'points':>10}{'measured':>11}{'published':>11}")
    for (radius, count, published), error in zip(TABLE, table, strict=True):
        print(f"{radius:8}{count:10,}{error:11.2e}{published:11.2e}")
    draw(rates, table, path)
    print(f"\nDrew {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
