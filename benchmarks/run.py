"""Time beside the peers: python benchmarks/run.py [cpu|cuda|losses|interfaces]."""

import logging
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import peers
import torch
from timing import compare, print_header
from torch import Tensor

import torchmanifold as tm

K = 24
START_UP = """
import time, torch
start = time.perf_counter()
from torchmanifold import estimate_geometry
imported = time.perf_counter()
points = torch.nn.functional.normalize(torch.randn(10_000, 3), dim=1)
estimate_geometry(points, 2, k=24).principal_curvatures
print(imported - start, time.perf_counter() - imported)
"""


def torus(n: int, device: str = "cpu") -> Tensor:
    """Not uniform in area, but quick to draw by the million."""
    u, v = 2 * torch.pi * torch.rand(2, n, generator=torch.Generator().manual_seed(n)).to(device)
    ring = 2 + 0.7 * v.cos()
    return torch.stack([ring * u.cos(), ring * u.sin(), 0.7 * v.sin()], 1)


def clouds() -> dict[str, Tensor]:
    """Centred and in float32, which is all that pgeof takes."""
    found = {"shuffled torus": tm.datasets.torus(200_000).points}
    if "TORCHMANIFOLD_DATA" in os.environ:
        import laspy

        data = Path(os.environ["TORCHMANIFOLD_DATA"])
        found["bun000.ply"] = tm.read_points(data / "bun000.ply")
        found["autzen_trim.laz"] = torch.from_numpy(laspy.read(data / "autzen_trim.laz").xyz)
    return {
        f"{name}, {len(x):,}": (x - x.mean(0)).float().contiguous() for name, x in found.items()
    }


def curvatures(points: Tensor, k: int | None = K) -> Tensor:
    return tm.estimate_geometry(points, 2, k=k).principal_curvatures


def assembled(points: Tensor, search: Callable[[Tensor, int], Tensor]) -> Tensor:
    return peers.principal_curvatures(points, search(points, K))


def with_backward(function: Callable[[Tensor], Tensor], points: Tensor) -> Callable[[], None]:
    return lambda: function(points.detach().requires_grad_()).square().sum().backward()


def training_step(device: str, count: int, size: int, target: str = "") -> None:
    points = torus(count * size, device).view(count, size, 3)
    plain = with_backward(
        lambda x: peers.quadrics(x.flatten(0, 1), peers.dense_index(x, K)), points
    )
    ours = with_backward(tm.nn.SecondFundamentalForm(2, k=K), points)
    compare(f"II with backward, {count} x {size:,} x 3", ours, {"torch": plain}, target)


def wide(device: str, target: str = "") -> None:
    points = tm.datasets.sphere(4096, 4).lift(768).with_gaussian_noise(1e-3).points.to(device)
    compare(
        "II of 4,096 points in R^768, d = 4, k = 48",
        partial(tm.nn.SecondFundamentalForm(4, k=48), points),
        {"torch": lambda: peers.quadrics(points, peers.dense_index(points[None], 48), 4)},
        target,
    )


def losses() -> None:
    device, target = ("cuda", "10x") if torch.cuda.is_available() else ("cpu", "4x")
    embedding = tm.datasets.sphere(1024, 4).lift(256).with_gaussian_noise(1e-3).points[None]
    cases = [
        (torus(b * n, device).view(b, n, 3), 2, 24) for b, n in ((1, 256), (8, 2048), (32, 2048))
    ]
    ours = {"residual": tm.residual_loss, "curvature": tm.curvature_loss, "reach": tm.reach_loss}
    for points, dim, k in [*cases, (embedding.to(device), 4, 60)]:
        for kind, loss in ours.items():
            compare(
                f"`{loss.__name__}`, {' x '.join(f'{n:,}' for n in points.shape)}",
                with_backward(partial(loss, dim=dim, k=k), points),
                {"torch": with_backward(partial(peers.loss, dim=dim, k=k, kind=kind), points)},
                "3 ms" if points.shape[1] == 256 else target,
            )


def cpu() -> None:
    real = clouds()
    for name, points in real.items():
        others = {
            "pgeof": partial(peers.pgeof_normals, points.numpy(), K),
            "Open3D": partial(peers.open3d_normals, points.double().numpy(), K),
        }
        compare(f"Normals, {name}", partial(tm.estimate_normals, points, k=K), others, "2x")
    for name, points in real.items():
        plain = {"pykdtree and torch": partial(assembled, points, peers.pykdtree_index)}
        compare(f"Principal curvatures, {name}", partial(curvatures, points), plain, "4x")
    points = torus(50_000)
    compare(
        "Outward normals, 50,000",
        partial(tm.estimate_normals, points, k=K, orient="outward"),
        {"Open3D": partial(peers.open3d_normals, points.double().numpy(), K, orient=True)},
    )
    training_step("cpu", 1, 256)
    training_step("cpu", 32, 2048)
    wide("cpu")

    runs = [subprocess.check_output([sys.executable, "-c", START_UP]).split() for _ in range(6)]
    importing, answering = (
        1e3 * statistics.median(map(float, x)) for x in zip(*runs[1:], strict=True)
    )
    print(f"| Import after torch | {importing:.0f} | | | 200 ms |")
    print(f"| First answer of a second process, 10,000 | {answering:.0f} | | | 1,500 ms |")


def lightning_steps(loss: torch.nn.Module | None) -> None:
    from pytorch_lightning import Trainer

    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    network = tm.lightning.Denoiser(
        regularizers=[tm.lightning.Regularizer(loss, 1)] if loss else []
    )
    quiet = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"
    trainer = Trainer(accelerator="cpu", max_steps=100, **dict.fromkeys(quiet, False))
    trainer.fit(network, torch.utils.data.DataLoader(torus(150_000).view(100, 1500, 3)))


def interfaces() -> None:
    """Each way in, at a usual size, at ten times that, and on inputs that defeat a naive tree."""
    for n in (200_000, 2_000_000):
        points = torus(n)
        noisy = points + 0.005 * torch.randn_like(points)
        compare(f"Principal curvatures, {n:,}", partial(curvatures, points), {})
        compare(f"The same with noise and automatic k, {n:,}", partial(curvatures, noisy, None), {})
        compare(f"`estimate_reach` with noise, {n:,}", partial(tm.estimate_reach, noisy), {})
        compare(f"`SoftReach` with backward, {n:,}", with_backward(tm.nn.SoftReach(2), points), {})
        compare(
            f"`estimate_dimension` of each point, {n:,}",
            partial(tm.estimate_dimension, noisy, pointwise=True),
            {},
        )
    for n in (20_000, 200_000):
        refined = partial(tm.estimate_geometry, torus(n), 2, k=K, refine_steps=3)
        compare(f"Three refinement steps, {n:,}", refined, {})
    points = torus(8_000)
    noisy = points + 0.005 * torch.randn_like(points)
    compare("Principal curvatures, 8,000", partial(curvatures, points), {})
    compare("The same with noise and automatic k, 8,000", partial(curvatures, noisy, None), {})
    points = torus(200_000)
    outlier = torch.cat([points[1:], torch.full((1, 3), 1e12)])
    uneven = torch.cat([points[:199_000] * 1e-3, points[199_000:]])
    compare(
        "Principal curvatures, 200,000 with an outlier at 1e12", partial(curvatures, outlier), {}
    )
    compare(
        "Principal curvatures, 200,000 at densities 10^8 apart", partial(curvatures, uneven), {}
    )
    for loss in (None, tm.nn.ResidualLoss(2)):
        work = (
            f"100 Lightning steps of the denoiser, {'with' if loss else 'without'} `ResidualLoss`"
        )
        compare(work, partial(lightning_steps, loss), {})
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/in.npy", points)
        command = [sys.executable, "-m", "torchmanifold", "estimate", f"{folder}/in.npy", "--force"]
        command += ["-o", f"{folder}/out.ply", "--device", "cpu"]
        compare("`torchmanifold estimate`, 200,000", partial(subprocess.check_output, command), {})


def cuda() -> None:
    points = torus(1_000_000, "cuda")
    plain = (
        {"CuPy and torch": partial(assembled, points, peers.cupy_index)}
        if find_spec("cupy")
        else {}
    )
    compare("Principal curvatures, 1M", partial(curvatures, points), plain, "6.5 ms, 20x")
    plain = {}
    if find_spec("pykeops"):
        g = tm.estimate_geometry(points, 2, k=K)
        plain["KeOps"] = partial(peers.keops_ratios, points, g.normals, g.radii)
        del g
    compare("`soft_reach`, 1M", partial(tm.soft_reach, points, 2), plain, "26 ms, 40x")
    del points, plain
    training_step("cuda", 32, 2048, "1.6 ms, 200 MB")
    wide("cuda", "10 ms")
    compare("Principal curvatures, 10M", partial(curvatures, torus(10**7, "cuda")), {}, "4,000 MB")


if __name__ == "__main__":
    parts = {"cpu": cpu, "interfaces": interfaces, "cuda": cuda, "losses": losses}
    has_gpu = torch.cuda.is_available()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {platform.machine()}")
    print(torch.cuda.get_device_name() if has_gpu else "no GPU", end="\n\n")
    print_header()
    for part in sys.argv[1:] or ["cuda" if has_gpu else "cpu", "losses"]:
        parts[part]()
