"""Whole processes, and Lightning."""

import logging
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from inputs import lumpy, torus
from timing import milliseconds, print_header, print_row

import torchmanifold as tm

START_UP = """
import time, torch
start = time.perf_counter()
from torchmanifold import estimate_geometry
imported = time.perf_counter()
points = torch.nn.functional.normalize(torch.randn(10_000, 3), dim=1)
estimate_geometry(points, 2, k=24).principal_curvatures
print(imported - start, time.perf_counter() - imported)
"""


def lightning_steps(loss: torch.nn.Module | None) -> None:
    from pytorch_lightning import Trainer

    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    network = tm.lightning.Denoiser(
        regularizers=[tm.lightning.Regularizer(loss, 1)] if loss else []
    )
    quiet = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"
    trainer = Trainer(accelerator="cpu", max_steps=100, **dict.fromkeys(quiet, False))
    trainer.fit(network, torch.utils.data.DataLoader(torus(150_000).view(100, 1500, 3)))


def timed(work: str, call: partial) -> None:
    call()
    print_row(work, f"{milliseconds({'': call})['']:,.0f}")


def command(folder: Path, line: str) -> None:
    arguments = [sys.executable, "-m", "torchmanifold", *line.split()]
    subprocess.run(arguments, cwd=folder, check=True, capture_output=True)


def processes() -> None:
    print_header("Work", "ms")
    runs = [subprocess.check_output([sys.executable, "-c", START_UP]).split() for _ in range(4)]
    for work, times in zip(
        ("Import after torch", "First answer of a second process, 10,000"),
        zip(*runs[1:], strict=True),
        strict=True,
    ):
        print_row(work, f"{1e3 * statistics.median(map(float, times)):.0f}")
    for loss in (None, tm.nn.ResidualLoss(2)):
        work = (
            f"100 Lightning steps of the denoiser, {'with' if loss else 'without'} `ResidualLoss`"
        )
        timed(work, partial(lightning_steps, loss))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "in.npy", lumpy(200_000, noise=0.2))
        (folder / "many").mkdir()
        for n in range(1000, 1200):
            np.save(folder / "many" / f"{n}.npy", lumpy(n, noise=0.05))
        timed("`--help`", partial(command, folder, "--help"))
        for each in (
            "estimate",
            "reach",
            "dimension",
            "denoise",
            "declutter",
            "ridge --dim 2",
            "mesh",
        ):
            timed(
                f"`{each}`, 200,000, to PLY",
                partial(command, folder, f"{each} in.npy -o out.ply --force"),
            )
        timed("`estimate`, 200 files of about 1,100", partial(command, folder, "estimate many"))
