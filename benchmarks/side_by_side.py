"""Beside the fastest peers."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import peers
import torch
from inputs import K, curvatures, lumpy, scans, torus, with_backward
from timing import compare, print_header
from torch import Tensor

import torchmanifold as tm


def assembled(points: Tensor, search: Callable[[Tensor, int], Tensor]) -> Tensor:
    return peers.principal_curvatures(points, search(points, K))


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
    print_header()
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
    print_header()
    real = scans()
    for name, points in real.items():
        others = {
            "pgeof": partial(peers.pgeof_normals, points.numpy(), K),
            "Open3D": partial(peers.open3d_normals, points.double().numpy(), K),
        }
        compare(f"Normals, {name}", partial(tm.estimate_normals, points, k=K), others, "3x")
    for name, points in real.items():
        plain = {"pykdtree and torch": partial(assembled, points, peers.pykdtree_index)}
        compare(f"Principal curvatures, {name}", partial(curvatures, points), plain, "6x")
    points = torus(50_000)
    compare(
        "Outward normals, 50,000",
        partial(tm.estimate_normals, points, k=K, orient="outward"),
        {"Open3D": partial(peers.open3d_normals, points.double().numpy(), K, orient=True)},
    )
    training_step("cpu", 1, 256)
    training_step("cpu", 32, 2048)
    wide("cpu")

    awkward()


def awkward() -> None:
    """Inputs that defeat a naive tree, or a loop over clouds."""
    points = lumpy(200_000)
    cases = {
        "an outlier at 1e12": torch.cat([points[1:], torch.full((1, 3), 1e12)]),
        "densities 1,000 to 1": torch.cat([points[:100_000] / 1000**0.5, points[100_000:]]),
        "float64": points.double(),
    }
    for name, cloud in cases.items():
        plain = {"pykdtree and torch": partial(assembled, cloud, peers.pykdtree_index)}
        compare(f"Principal curvatures, 200,000, {name}", partial(curvatures, cloud), plain, "2x")
    parts = [lumpy(n) for n in (50 + torch.arange(1000) * 37 % 300).tolist()]
    batch = torch.repeat_interleave(torch.tensor([len(part) for part in parts]))
    compare(
        "Principal curvatures, 1,000 ragged clouds",
        partial(curvatures, torch.cat(parts), batch=batch),
        {"pykdtree and torch": lambda: [assembled(x, peers.pykdtree_index) for x in parts]},
        "2x",
    )


def on_cluster(function: Callable[..., object], *arguments: object) -> None:
    with tm.backend("torch_cluster"):
        function(*arguments)


def search() -> None:
    print_header()
    has_cluster = find_spec("torch_cluster")
    for n, k in (256, K), (200_000, 8), (200_000, K), (50_000, 512):
        points = lumpy(n)
        others = {"pykdtree": partial(peers.pykdtree_index, points, k)}
        if has_cluster:
            others["torch-cluster"] = partial(on_cluster, tm.knn, points, k)
        compare(f"`knn`, {n:,}, k = {k}", partial(tm.knn, points, k), others, "2x")
    for ambient, dim in (16, 4), (128, 8), (1024, 8):
        points = tm.datasets.sphere(20_000, dim).lift(ambient).with_gaussian_noise(0.01).points
        others = {"FAISS": partial(peers.faiss_index, points, K)}
        compare(
            f"`knn`, 20,000, d = {dim} in R^{ambient}", partial(tm.knn, points, K), others, "1x"
        )
    points, other = lumpy(300_000), lumpy(200_000, noise=0.5)
    others = {f"fpsample h={h}": partial(peers.fpsample_index, points, 30_000, h) for h in (7, 9)}
    compare(
        "`farthest_points`, 30,000 of 300,000",
        partial(tm.farthest_points, points, 30_000),
        others,
        "1x",
    )
    if has_cluster:
        few = points[:30_000], 3000
        others = {"torch-cluster": partial(on_cluster, tm.farthest_points, *few)}
        compare(
            "`farthest_points`, 3,000 of 30,000", partial(tm.farthest_points, *few), others, "2x"
        )
    others = {"SciPy": partial(peers.scipy_hausdorff, points, other)}
    compare(
        "`hausdorff_distance`, 300,000 and 200,000",
        partial(tm.hausdorff_distance, points, other),
        others,
        "2x",
    )


def reconstruction() -> None:
    print_header()
    ring = tm.datasets.sphere(2000, 1, dtype=torch.float64).with_gaussian_noise(0.1).points
    ours = partial(tm.density_ridge, ring, 1, bandwidth=0.15, min_density=0)
    compare(
        "`density_ridge`, 2,000",
        ours,
        {"sconce-scms": partial(peers.sconce_ridge, ring, 0.15)},
        "50x",
    )
    ring = tm.datasets.sphere(80_000, 1).with_gaussian_noise(0.1).with_clutter(0.2).points
    compare("`density_ridge`, 100,000 in the plane", partial(tm.density_ridge, ring, 1), {}, "60 s")
    for noise in (0, 0.002):
        points = tm.datasets.torus(20_000, seed=3).with_gaussian_noise(noise).points
        compare(
            f"`triangulate`, 20,000 vertices, noise {noise}",
            partial(tm.triangulate, points, 2, spacing=0),
            {"GUDHI": partial(peers.gudhi_complex, points, (55 / 20_000) ** 0.5 / 4)},
            "2x",
        )


def cuda() -> None:
    print_header()
    points = torus(1_000_000, "cuda")
    plain = (
        {"CuPy and torch": partial(assembled, points, peers.cupy_index)}
        if find_spec("cupy")
        else {}
    )
    compare("Principal curvatures, 1M", partial(curvatures, points), plain, "4 ms, 20x")
    plain = {}
    if find_spec("pykeops"):
        g = tm.estimate_geometry(points, 2, k=K)
        plain["KeOps"] = partial(peers.keops_ratios, points, g.normals, g.radii)
        del g
    compare("`soft_reach`, 1M", partial(tm.soft_reach, points, 2), plain, "15 ms, 40x")
    del points, plain
    training_step("cuda", 32, 2048, "1.6 ms, 200 MB")
    wide("cuda", "10 ms")
    compare(
        "Principal curvatures, 20M", partial(curvatures, torus(2 * 10**7, "cuda")), {}, "8,000 MB"
    )
