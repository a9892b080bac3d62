"""Pull a trefoil knot tight by maximising its soft reach: python examples/trefoil.py [film.gif].

The best known length over diameter is 16.372, as quoted by Denne, Diao and Sullivan (2006).
"""

import sys
import time
from typing import Any

import torch
from comparison import Scores, compare
from matplotlib.animation import PillowWriter
from matplotlib.figure import Figure
from torch import Tensor

import torchmanifold as tm

MODES, POINTS, STEPS = 20, 300, 2000
GRIDS = {
    "As drawn": [None],
    "Repulsion": [16, 32, 64, 100],  # the power of the distance
    "Soft reach": [6, 9, 12, 16],  # k
}


def curve(modes: Tensor, count: int, shift: float = 0.0) -> tuple[Tensor, Tensor]:
    """Points and velocities of a Fourier series whose terms fall as 1 / their frequency."""
    frequencies = torch.arange(1, MODES + 1, dtype=modes.dtype)
    turns = (torch.arange(count, dtype=modes.dtype) + shift) * 2 * torch.pi / count
    cos, sin = (turns[:, None] * frequencies).cos(), (turns[:, None] * frequencies).sin()
    points = (cos / frequencies) @ modes[0] + (sin / frequencies) @ modes[1]
    return points, cos @ modes[1] - sin @ modes[0]


def tightness(modes: Tensor) -> float:
    """Length over diameter, from a fresh dense sample with exact tangents."""
    points, velocities = curve(modes, 5000, 0.37)
    speeds = velocities.norm(dim=1, keepdim=True)
    reach = tm.estimate_reach(points, frames=(velocities / speeds)[..., None]).value
    return (torch.pi * speeds.mean() / reach).item()


def repulsion(points: Tensor, speeds: Tensor, power: float) -> Tensor:
    """The log of O'Hara's knot energy, for a curve of length 1."""
    i, j = torch.triu_indices(POINTS, POINTS, 1)
    along = (speeds.cumsum(0) - speeds / 2) / POINTS
    arcs = torch.minimum(along[j] - along[i], 1 - along[j] + along[i])
    excess = (1 / (points[i] - points[j]).norm(dim=1) - 1 / arcs).clamp_min(0)
    return (speeds[i] * speeds[j] * excess**power).mean().log() / power


def tighten(method: str, setting: Any, seed: int) -> list[Tensor]:
    """The modes at every step."""
    modes = 0.02 * torch.randn(2, MODES, 3, generator=torch.Generator().manual_seed(seed)).double()
    modes[:, :3] += torch.tensor(
        [[[0, 1, 0], [0, -4, 0], [0, 0, 0]], [[1, 0, 0], [4, 0, 0], [0, 0, -3]]]
    )
    optimizer, history = torch.optim.Adam([modes.requires_grad_()]), [modes.detach().clone()]
    for step in range(0 if setting is None else STEPS):
        cooling = 0.01 ** (step / STEPS)
        optimizer.param_groups[0]["lr"] = 0.02 * cooling
        # Shifting the samples leaves no fixed gaps for the curve to kink in.
        points, velocities = curve(modes, POINTS, 0.618 * step % 1)
        speeds = velocities.norm(dim=1)
        length = 2 * torch.pi * speeds.mean()
        if method == "Repulsion":
            loss = repulsion(points / length, speeds / speeds.mean(), setting)
        else:
            reach = tm.soft_reach(points, 1, k=setting, temperature=cooling / 8, roughness=0)
            loss = (length / reach).log()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append(modes.detach().clone())
    return history


def run(method: str, setting: Any, seed: int) -> Scores:
    start = time.perf_counter()
    ratio = tightness(tighten(method, setting, seed)[-1])
    return {"Length over diameter": ratio, "Seconds": time.perf_counter() - start}


def animate(history: list[Tensor], path: str) -> None:
    figure, film = Figure(figsize=(3.6, 3.6), layout="constrained"), PillowWriter(fps=8)
    axes = figure.add_subplot()
    with film.saving(figure, path, dpi=80):
        for step in [round(STEPS * (frame / 29) ** 3) for frame in range(30)] + [STEPS] * 8:
            points, velocities = curve(history[step], 900)
            points = points / (2 * torch.pi * velocities.norm(dim=1).mean())
            x, y, z = points[points[:, 2].argsort()].T
            ratio = tightness(history[step])
            axes.clear()
            axes.set(xlim=(-0.17, 0.17), ylim=(-0.17, 0.17), title=f"length / diameter {ratio:.2f}")
            axes.set_axis_off()
            axes.scatter(x, y, c=z, s=(3.3 * 72 / 0.34 / ratio) ** 2, cmap="copper", linewidths=0)
            film.grab_frame()
    print(f"\nDrew {path}")


def main(path: str = "trefoil.gif") -> None:
    best = compare(run, GRIDS, (0,), (1, 2, 3), decimals=3)
    animate(tighten("Soft reach", best["Soft reach"], 1), path)


if __name__ == "__main__":
    main(*sys.argv[1:])
