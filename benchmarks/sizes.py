"""Second fundamental forms across D, d, k, degree and dtype, to show where the paths change."""

import math
from functools import partial

import peers
import torch
from inputs import DEVICE, with_backward
from timing import megabytes, milliseconds, print_header, print_row
from torch import Tensor

import torchmanifold as tm

CASES = [  # D, d, k, degree
    *((2, 1, 8, 2), (3, 2, 8, 2), (3, 2, 24, 2), (3, 2, 128, 2), (3, 2, 512, 2)),
    *((3, 2, 48, degree) for degree in (1, 3, 4, 5)),
    *((ambient, 2, 24, 2) for ambient in (4, 5, 16, 128, 1024)),
    *((4, 3, 40, 2), (4, 3, 80, 3), (4, 3, 80, 4), (16, 4, 60, 2), (16, 5, 84, 2)),
    *((16, 6, 112, 2), (16, 8, 180, 2), (128, 8, 180, 2)),
    *((1024, 4, k, 2) for k in (120, 128)),
]


def assembled(points: Tensor, dim: int, k: int) -> Tensor:
    search = (
        peers.pykdtree_index if points.shape[1] <= 16 and DEVICE == "cpu" else peers.product_index
    )
    return peers.quadrics(points, search(points, k), dim)


def row(ambient: int, dim: int, k: int, degree: int, dtype: torch.dtype = torch.float32) -> None:
    n = 20_000 if ambient * k < 400 else 6_000 if ambient < 1000 else 1_000
    sample = tm.datasets.sphere(n, dim, seed=77, dtype=dtype).lift(ambient)
    points = sample.with_gaussian_noise(1e-3).points.to(DEVICE)
    kind = tm.nn.SecondFundamentalForm if degree > 1 else tm.nn.TangentProjector
    layer = kind(dim, k=k, degree=degree)
    calls = {"forward": partial(layer, points), "both": with_backward(layer, points)}
    calls["both"]()  # compiles
    if degree == 2:
        calls["peer"] = partial(assembled, points, dim, k)
    times = milliseconds(calls)
    # Products for each neighbour: with itself in the plane's fit, and in the polynomial's.
    coefficients = math.comb(dim + degree, degree)
    work = n * k * (ambient * min(ambient, k) + coefficients * (coefficients + ambient))
    cells = [f"{1e3 * times[name] / n:.2f}" for name in ("forward", "both")]
    cells += [f"{1e9 * times[name] / work:.0f}" for name in ("forward", "both")]
    cells.append(f"{megabytes(calls['both']) / n * 1e3:.1f}")
    ratio = f"{times['peer'] / times['forward']:.1f}x" if "peer" in times else ""
    print_row(
        f"{ambient}, {dim}, {k}, {degree}" + ", float64" * (dtype == torch.float64), *cells, ratio
    )


def sizes() -> None:
    print_header(
        "D, d, k, degree",
        "µs a point",
        "With backward",
        "ps a product",
        "With backward",
        "kB a point",
        "Over torch",
    )
    for case in CASES:
        row(*case)
    for ambient in (3, 16):
        row(ambient, 2, 24, 2, torch.float64)
    automatic()


def automatic() -> None:
    print_header("D, d, with an automatic k", "Chosen k", "ms", "Over the default fixed k")
    for ambient, dim in (2, 1), (4, 3), (16, 4), (16, 8), (128, 2), (1024, 2):
        sample = tm.datasets.sphere(3000, dim, seed=77).lift(ambient)
        points = sample.with_gaussian_noise(0.02 / ambient**0.5).points.to(DEVICE)
        k = max(10, 4 * math.comb(dim + 2, 2))
        calls = {str(x): partial(tm.estimate_geometry, points, dim, k=x) for x in (None, k)}
        chosen = int(calls["None"]().k)
        own, fixed = milliseconds(calls).values()
        print_row(f"{ambient}, {dim}", str(chosen), f"{own:,.0f}", f"{own / fixed:.0f}x")
