"""The figures of docs/reconstruction.md: python benchmarks/reconstruction_accuracy.py."""

import math

import torch
from timing import print_header, print_row

import torchmanifold as tm
from torchmanifold.datasets import klein_bottle, sphere, torus, trefoil

SEEDS = (501, 502, 503)


def denoising() -> None:
    def error(noise: float, seed: int) -> float:
        feet = tm.denoise(torus(20_000, seed=seed).with_gaussian_noise(noise, seed=seed).points)
        heights = (feet[:, :2].norm(dim=1) - 2).hypot(feet[:, 2]) - 0.7
        return heights.square().mean().sqrt().item() / noise

    noises = 0.0005, 0.002, 0.01, 0.03, 0.08
    print_header("Noise", *map(str, noises))
    print_row("Error over noise", *(f"{max(error(x, s) for s in SEEDS):.2f}" for x in noises))


def rates() -> None:
    def slope(dim: int, degree: int) -> float:
        errors = []
        for n in (2000, 128_000):
            samples, queries = (sphere(m, dim, seed=m, dtype=torch.float64) for m in (n, 20_000))
            feet = tm.project(queries.points, samples.points, dim, k=20 * degree, degree=degree)
            errors.append((feet.norm(dim=1) - 1).abs().max())
        return math.log(errors[1] / errors[0], 64)

    cases = (1, 1), (1, 3), (2, 1), (2, 2), (2, 3)
    print_header("d, degree p", *(f"{dim}, {degree}" for dim, degree in cases))
    print_row("Measured power of n", *(f"{slope(*case):.2f}" for case in cases))
    print_row("-(p + 1) / d", *(f"{-(degree + 1) / dim:.2f}" for dim, degree in cases))


def clutter() -> None:
    shapes = {
        "Circle": lambda n, seed: sphere(n, 1, seed=seed),
        "Trefoil": trefoil,
        "Sphere": sphere,
        "Torus": torus,
        "Klein bottle": klein_bottle,
    }
    print_header("Noise, of the reach", "0", "1%", "3%", "8%")
    for name, shape in shapes.items():
        truth, cells = shape(200_000, seed=0), []
        for share in (0, 0.01, 0.03, 0.08):
            noise, signal, strays = share * truth.reach, [], []
            for seed in SEEDS:
                messy = shape(10_000, seed=seed).with_gaussian_noise(noise, seed=seed)
                messy = messy.with_clutter(0.5, seed=seed)
                kept, on = tm.declutter(messy.points, messy.dim), messy.on_manifold
                gaps = tm.knn(truth.points, 1, queries=messy.points).distances[:, 0]
                signal.append(kept[on].double().mean())
                strays.append(kept[~on & (gaps > max(truth.reach / 10, 5 * noise))].double().mean())
            cells.append(f"{100 * min(signal):.1f} / {100 * max(strays):.1f}")
        print_row(name, *cells)


if __name__ == "__main__":
    denoising()
    rates()
    clutter()
