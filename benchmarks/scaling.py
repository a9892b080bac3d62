"""Every public function, from 256 points to millions, and on one core against two."""

from collections.abc import Callable
from functools import partial

import torch
from inputs import DEVICE, K, curvatures, lumpy, with_backward
from timing import Call, megabytes, milliseconds, print_header, print_row
from torch import Tensor

import torchmanifold as tm

Work = Callable[[Tensor], Call]


def plain(function: Callable[..., object], *more: object, **options: object) -> Work:
    return lambda points: partial(function, points, *more, **options)


def trained(function: Callable[..., Tensor], *more: object) -> Work:
    return partial(with_backward, lambda points: function(points, *more))


def fitted(method: str) -> Work:
    def prepare(points: Tensor) -> Call:
        argument = len(points) if method == "sample" else points
        return partial(getattr(tm.nn.FittedManifold(points, 2), method), argument)

    return prepare


QUICK: dict[str, Work] = {
    "`knn`": plain(tm.knn, K),
    "`farthest_points`, a tenth": lambda x: partial(tm.farthest_points, x, len(x) // 10),
    "`hausdorff_distance`": lambda x: partial(tm.hausdorff_distance, x, x.roll(1, 0) * 1.001),
    "`estimate_normals`, k = 24": plain(tm.estimate_normals, k=K),
    "The same, outward": plain(tm.estimate_normals, k=K, orient="outward"),
    "The same, by radius": lambda x: partial(tm.estimate_normals, x, radius=(100 / len(x)) ** 0.5),
    "Curvatures, k = 24": plain(curvatures),
    "Curvatures, automatic k": plain(curvatures, None),
    "`estimate_dimension`, pointwise": plain(tm.estimate_dimension, pointwise=True),
    "`estimate_reach`": plain(tm.estimate_reach, 2),
    "`TangentProjector`, backward": trained(tm.nn.TangentProjector(2)),
    "`SecondFundamentalForm`, backward": trained(tm.nn.SecondFundamentalForm(2)),
    "`SoftReach`, backward": trained(tm.nn.SoftReach(2)),
    "`ResidualLoss`, backward": trained(tm.nn.ResidualLoss(2)),
    "`CurvatureLoss`, backward": trained(tm.nn.CurvatureLoss(2)),
    "`ReachLoss`, backward": trained(tm.nn.ReachLoss(2)),
}
SLOWER: dict[str, Work] = {
    "`tangent_loss`, backward": trained(lambda x: tm.tangent_loss(lambda y: y * x[0], x, 2)),
    "`tangent_steps`": plain(tm.tangent_steps, 2, generator=torch.Generator()),
    "`smoothness_loss`, backward": trained(lambda x: tm.smoothness_loss(x[:, :1], x, 2)),
    "`curvature_laplacian`": plain(tm.curvature_laplacian, 2),
    "`TangentField`, backward": lambda x: with_backward(tm.nn.TangentField(x, 2), x),
    "Three refinement steps": plain(tm.estimate_geometry, 2, k=K, refine_steps=3),
    "`denoise`": plain(tm.denoise, 2),
    "`denoise`, k = 24, backward": trained(partial(tm.denoise, k=K), 2),
    "`FittedManifold.distance`": fitted("distance"),
    "`FittedManifold.sample`": fitted("sample"),
    "`declutter`, half clutter": lambda x: partial(
        tm.declutter, torch.cat([x[::2], 2.6 * torch.rand_like(x[::2]) - 1.3]), 2
    ),
    "`density_ridge`": plain(tm.density_ridge, 2),
    "`triangulate`": plain(tm.triangulate, 2),
}


def row(name: str, work: Work, usual: int) -> None:
    times, memory, threads = [], [], torch.get_num_threads()
    for n in (256, usual, 10 * usual):
        call = work(lumpy(n, DEVICE, noise=0.2))
        if n <= usual:
            call()  # compiles
        memory.append(megabytes(call))
        times.append(milliseconds({"": call})[""])
        if n == 200_000:
            torch.set_num_threads(1)
            gain = milliseconds({"": call})[""] / times[-1]
            torch.set_num_threads(threads)
    ratios = times[2] / times[1], memory[2] / max(memory[1], 1), gain, over_torch(work)
    print_row(
        name, *(f"{x:,.1f}" for x in times), f"{memory[2]:,.0f}", *(f"{x:.1f}x" for x in ratios)
    )


def over_torch(work: Work) -> float:
    """At a size that the quadratic search of plain torch still manages."""
    call = work(lumpy(5000, DEVICE, noise=0.2))
    times = milliseconds({"ours": call, "torch": tm.backend("torch")(call)})
    return times["torch"] / times["ours"]


def scaling() -> None:
    for works, usual in (QUICK, 200_000), (SLOWER, 20_000):
        sizes = (f"{n:,}, ms" for n in (256, usual, 10 * usual))
        print_header("Work", *sizes, "MB", "Time", "Memory", "Cores", "Over torch")
        for name, work in works.items():
            row(name, work, usual)
