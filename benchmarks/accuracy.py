"""Measure the errors that docs/accuracy.md reports: python benchmarks/accuracy.py."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import peers
import shapes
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
    reach = tm.estimate_reach(sample.points)
    if not reach.resolved:
        print(f"  ({sample}: {reach})")
    return torch.stack([(found - exact).norm() / exact.norm(), reach.value / sample.reach - 1])


def conditions(clean: ds.Sample, seed: int) -> list[ds.Sample]:
    noisy = clean.with_gaussian_noise(0.01 * clean.reach, seed=seed)
    x = clean.points[:, :1]
    ramp = 0.2 + 1.8 * (x - x.min()) / (x.max() - x.min())
    uneven = replace(clean, points=clean.points + ramp * (noisy.points - clean.points))
    return [clean, noisy, uneven, noisy.with_clutter(0.05, seed=seed)]


def known_shapes() -> None:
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


def point_errors(g: tm.Geometry, sample: ds.Sample) -> Tensor:
    """``(2, n)``: of the tangents and of II, without the clutter."""
    tilts = g.frames - sample.projectors @ g.frames
    bends = g.second_fundamental_form - sample.form_in(g.frames)
    return torch.stack([x.flatten(1).norm(dim=1) for x in (tilts, bends)])[:, sample.on_manifold]


def fresh_shapes() -> None:
    """Defaults beside the best fixed scale in hindsight, and the share within two errors."""
    ratios, covered = [], []
    for seed, make in enumerate(2 * list(shapes.FAMILIES.values()), 1000):
        clean = make(3000 if seed < 1006 else 8000, seed)
        spacing = tm.knn(clean.points, 2).distances[:, 1].mean().item()
        for noise in (0, 0.1, 1, 3):
            sample = clean.with_gaussian_noise(noise * spacing, seed=seed)
            fixed = [
                tm.estimate_geometry(sample.points, clean.dim, k=k, degree=degree)
                for degree in (2, 3, 4)
                for k in (round(12 * 2 ** (step / 2)) for step in range(15 if noise else 9))
                if k > 1.4 * math.comb(degree + clean.dim, degree)
            ]
            best = torch.stack([point_errors(g, sample).nanmean(1) for g in fixed]).amin(0)
            g = tm.estimate_geometry(sample.points, clean.dim)
            found = point_errors(g, sample)
            ratios.append(found.nanmean(1) / best)
            claimed = torch.stack([g.tangent_error, g.curvature_error])
            covered += [100 * (found < 2 * claimed).float().mean(1)] if noise else []
    for name, rows in (("Over the best fixed scale", ratios), ("Within two errors, %", covered)):
        spread = torch.stack(rows).quantile(torch.tensor([0, 0.1, 0.5, 0.9, 1]), 0).T
        for field, row in zip(("tangents", "II"), spread.tolist(), strict=True):
            print(f"| {name}, {field} | {' | '.join(f'{x:.3g}' for x in row)} |", flush=True)


def peers_torus() -> None:
    clean = ds.torus(50_000, seed=SEEDS[0])
    ring, normals = clean.points[:, :2].norm(dim=1), torch.linalg.cross(*clean.frames.unbind(2))
    exact = torch.stack([(ring - 2) / (0.7 * ring), torch.full_like(ring, 1 / 0.7)], 1)
    for noise in (0, 0.002, 0.01):
        points = clean.with_gaussian_noise(noise, seed=SEEDS[0]).points
        angles = degrees_between(tm.estimate_normals(points), normals)
        found = tm.estimate_geometry(points, orient="outward").principal_curvatures
        print(
            f"Torus, noise {noise}: normals {angles.median():.2g} / {angles.quantile(0.99):.3g} "
            f"degrees, curvatures {(found - exact).square().mean().sqrt():.2g}"
        )


def refinement() -> None:
    """RMS error of the tangents / mean error of II, before and after 20 steps."""
    ring, (points, normals) = ds.torus(4000, major=1.0, seed=SEEDS[0]), shapes.cube(8000)
    frames = torch.stack([normals.roll(1, 1), normals.roll(2, 1)], 2)
    cases = {
        "Clean torus": (ring, 24),
        "Noise 0.005": (ring.with_gaussian_noise(0.005), 48),
        "The same with 10% outliers": (ring.with_gaussian_noise(0.005).with_clutter(0.1), 48),
        "Wide patches, noise 0.02": (ds.torus(4000).with_gaussian_noise(0.02), 200),
        "Cube": (ds.Sample(points, points, frames, torch.zeros(8000, 2, 2, 3), 0), 40),
    }
    for name, (sample, k) in cases.items():
        cells = []
        for steps, loss in ((0, "squared"), (20, "squared"), (20, "robust")):
            g = tm.estimate_geometry(sample.points, 2, k=k, refine_steps=steps, refine_loss=loss)
            tilts, bends = point_errors(g, sample)
            cells.append(f"{tilts.square().mean().sqrt():.4f} / {bends.mean():.3f}")
        print(f"| {name} | {k} | {' | '.join(cells)} |")


def degrees_between(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.cross(a, b).norm(dim=1).nan_to_num(1).clamp_max(1).asin().rad2deg()


def plain_pca(points: Tensor, k: int) -> Tensor:
    normals = []
    for index in tm.knn(points, k).indices.split(10_000):
        near = points[index] - points[index].mean(1, keepdim=True)
        normals.append(torch.linalg.eigh(near.mT @ near)[1][..., 0])
    return torch.cat(normals)


def bunny() -> None:
    points = tm.read_points(Path(os.environ["TORCHMANIFOLD_DATA"]) / "bun000.ply")
    theirs = torch.from_numpy(peers.open3d_normals(points.numpy(), 24))
    contenders = {
        "degree 1": tm.estimate_normals(points, k=24, degree=1),
        "our neighbours with equal weights": plain_pca(points, 24),
    }
    for name, normals in contenders.items():
        angles = degrees_between(normals, theirs)
        median, tail = angles.median(), angles.quantile(0.99)
        print(f"bun000.ply, {name} against Open3D: median {median:.2g}, 99% {tail:.2g} degrees")


def edges() -> None:
    import trimesh

    mesh = trimesh.load_mesh(Path(os.environ["TORCHMANIFOLD_DATA"]) / "featuretype.STL")
    points, faces = trimesh.sample.sample_surface(mesh, 100_000, seed=0)
    exact = torch.tensor(mesh.face_normals[faces]).float()
    jitter = torch.randn(100_000, 3, generator=torch.Generator().manual_seed(0))

    def rms(normals: Tensor) -> float:
        return degrees_between(normals, exact).square().mean().sqrt().item()

    for noise in (0, 0.00125, 0.006, 0.012):
        noisy = torch.tensor(points).float() + noise * mesh.scale * jitter
        sizes = (8, 12, 18, 24, 32, 48) if noise < 0.002 else (80, 112, 160, 250, 330, 450)
        pca = min(rms(plain_pca(noisy, k)) for k in sizes)
        weighted = min(rms(tm.estimate_normals(noisy, k=k, degree=1)) for k in sizes)
        ours = rms(tm.estimate_normals(noisy))
        print(
            f"CAD part, noise {noise}: {ours:.1f} degrees, PCA {pca:.1f}, degree 1 {weighted:.1f}"
        )


if __name__ == "__main__":
    known_shapes()
    fresh_shapes()
    peers_torus()
    refinement()
    if "TORCHMANIFOLD_DATA" in os.environ:
        edges()
        if find_spec("open3d"):
            bunny()
