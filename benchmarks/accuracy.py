"""Measure the errors that docs/accuracy.md reports: python benchmarks/accuracy.py."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import peers
import torch
from torch import Tensor

import torchmanifold as tm
from torchmanifold import datasets as ds

SEEDS = (401, 402, 403)
SHAPES: dict[str, Callable[..., ds.Sample]] = {
    "Ellipse": partial(ds.ellipsoid, 8000, (2.0, 1.0)),
    "Dumbbell": partial(ds.dumbbell, 8000),
    "Trefoil": partial(ds.trefoil, 8000),
    "Sphere": partial(ds.sphere, 8000),
    "Ellipsoid": partial(ds.ellipsoid, 8000),
    "Torus": partial(ds.torus, 8000),
    "Torus with a tight hole": partial(ds.torus, 8000, major=1.0),
    "Swiss roll": partial(ds.swiss_roll, 8000),
    "Bumped sphere": partial(ds.bumped_sphere, 8000),
    "Klein bottle": partial(ds.klein_bottle, 8000),
    "Clifford torus in R^32": lambda seed: ds.clifford_torus(8000, seed=seed).lift(32),
    "3-sphere": partial(ds.sphere, 16000, 3),
    "3-ellipsoid": partial(ds.ellipsoid, 64000, (1.3, 1.2, 1.0, 0.9)),
    "SO(3)": partial(ds.so3, 16000),
}


def errors(sample: ds.Sample) -> Tensor:
    """Relative RMS error of II, and relative error of the reach, with default arguments."""
    g, kept = tm.estimate_geometry(sample.points), sample.on_manifold
    found, exact = g.second_fundamental_form[kept], sample.form_in(g.frames)[kept]
    reach = tm.estimate_reach(sample.points).value / sample.reach - 1
    return torch.stack([(found - exact).norm() / exact.norm(), reach])


def conditions(clean: ds.Sample, seed: int) -> list[ds.Sample]:
    noisy = clean.with_gaussian_noise(0.01 * clean.reach, seed=seed)
    x = clean.points[:, :1]
    ramp = 0.2 + 1.8 * (x - x.min()) / (x.max() - x.min())
    uneven = replace(clean, points=clean.points + ramp * (noisy.points - clean.points))
    return [clean, noisy, uneven, noisy.with_clutter(0.05, seed=seed)]


def shapes() -> None:
    print(
        "| Shape | Points | Clean | Noisy | Uneven noise | Noise and outliers |\n"
        + "|---" * 6
        + "|"
    )
    for name, make in SHAPES.items():
        runs = [conditions(make(seed=seed), seed) for seed in SEEDS]
        table = 100 * torch.stack([torch.stack([*map(errors, run)]) for run in runs])
        worst = table.gather(0, table.abs().argmax(0, keepdim=True))[0]
        cells = " | ".join(f"{form:.1f} / {reach:+.1f}" for form, reach in worst.tolist())
        print(f"| {name} | {len(runs[0][0].points):,} | {cells} |", flush=True)


def bunny() -> None:
    points = tm.read_points(Path(os.environ["TORCHMANIFOLD_DATA"]) / "bun000.ply")
    theirs = torch.from_numpy(peers.open3d_normals(points.numpy(), 24))
    near = points[tm.knn(points, 24).indices]
    near = near - near.mean(1, keepdim=True)
    contenders = {
        "degree 1": tm.estimate_normals(points, k=24, degree=1),
        "our neighbours with equal weights": torch.linalg.eigh(near.mT @ near)[1][..., 0],
    }
    for name, normals in contenders.items():
        angles = torch.linalg.cross(normals, theirs).norm(dim=1).clamp_max(1).asin().rad2deg()
        median, tail = angles.median(), angles.quantile(0.99)
        print(f"bun000.ply, {name} against Open3D: median {median:.2g}, 99% {tail:.2g} degrees")


def edges() -> None:
    import trimesh

    mesh = trimesh.load_mesh(Path(os.environ["TORCHMANIFOLD_DATA"]) / "featuretype.STL")
    points, faces = trimesh.sample.sample_surface(mesh, 100_000, seed=0)
    exact = torch.tensor(mesh.face_normals[faces]).float()
    jitter = torch.randn(100_000, 3, generator=torch.Generator().manual_seed(0))

    def rms(normals: Tensor) -> float:
        sines = torch.linalg.cross(normals, exact).norm(dim=1).nan_to_num(1).clamp_max(1)
        return sines.asin().rad2deg().square().mean().sqrt().item()

    for noise in (0, 0.00125, 0.006, 0.012):
        noisy = torch.tensor(points).float() + noise * mesh.scale * jitter
        pca = min(
            rms(tm.estimate_normals(noisy, k=k, degree=1)) for k in (8, 12, 18, 40, 112, 250, 450)
        )
        ours = rms(tm.estimate_normals(noisy))
        print(f"featuretype.STL, noise {noise}: {ours:.1f} degrees, best PCA {pca:.1f}")


if __name__ == "__main__":
    shapes()
    if "TORCHMANIFOLD_DATA" in os.environ:
        edges()
        if find_spec("open3d"):
            bunny()
