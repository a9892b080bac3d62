"""The commands and their options."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchmanifold import __version__

_COMMANDS = {
    "estimate": ("tangents, normals, curvature and reach", "scan.laz --features -o result.laz"),
    "reach": ("the reach, and the points that set it", "knot.csv --dim 1 --json"),
    "dimension": ("the intrinsic dimension", "embeddings.npy"),
    "denoise": ("move the points onto their manifold", "scans/ -o smooth/"),
    "declutter": ("mark the points that lie on the manifold", "scan.ply --drop -o clean.ply"),
    "ridge": (
        "filaments, sheets or modes of the density",
        "stars.csv --columns ra,dec -o ridge.csv",
    ),
    "mesh": ("triangulate the manifold", "scan.ply -o mesh.obj --report mesh.html"),
}


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="torchmanifold", description="Read the geometry of a manifold off its samples."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str, example: str) -> argparse.ArgumentParser:
        epilog = f"example: torchmanifold {name} {example}"
        return commands.add_parser(name, help=about, description=about, epilog=epilog)

    for name, (about, example) in _COMMANDS.items():
        each = command(name, about, example)
        _add_own(name, each.add_argument)
        _add_shared(name, each.add_argument_group("files and devices").add_argument)
    about = "estimate a built-in shape, compare with its exact geometry and save a picture"
    add = command("demo", about, "-o torus.png").add_argument
    add("-o", "--output", type=Path, help="the picture (default: torchmanifold-demo.png)")
    add("--force", action="store_true", help="replace an existing output")
    command("fit", "train a network with Lightning", "--config denoiser.yaml")
    return parser.parse_args(arguments)


def _add_own(name: str, add: Any) -> None:
    add("sources", type=Path, nargs="+", metavar="SOURCE", help="point files, or folders of them")
    if name == "ridge":
        add(
            "--dim",
            type=int,
            default=1,
            help="0 for modes, 1 for filaments (default), 2 for sheets",
        )
        add("--bandwidth", type=float, help="of the kernel (default: from the data)")
        add("--weights", metavar="COLUMN", help="a column that weighs the points")
        add("--min-density", type=float, help="drop points below this share of the peak density")
    elif name != "dimension":
        add("--dim", type=int, help="1 for a curve, 2 for a surface, ... (default: from the data)")
    if name in ("estimate", "denoise", "reach"):
        add("-k", "--k", type=int, help="points in a neighbourhood (default: from the data)")
    if name in ("estimate", "denoise"):
        add(
            "--degree", type=int, help="of the fitted polynomials (default: 2 with -k, else chosen)"
        )
    if name == "estimate":
        add(
            "--viewpoint",
            type=float,
            nargs="+",
            metavar="X",
            help="for normals to face, not outward",
        )
        add("--features", action="store_true", help="add linearity, planarity and the like")
    if name == "declutter":
        add("--drop", action="store_true", help="leave the clutter's rows out of the output")
    if name == "mesh":
        add("--spacing", type=float, help="between vertices; 0 keeps all (default: from the data)")


def _add_shared(name: str, add: Any) -> None:
    add("-o", "--output", type=Path, help="a file for the results, or a folder for many sources")
    formats = ("ply", "las", "laz", "obj", "csv", "npy", "npz")
    add("--format", choices=formats, help="of the files in that folder (default: like the source)")
    add("--columns", help="the coordinates: names or numbers from 1, as in lon,lat or 2:65")
    add("--report", type=Path, help="an .html page to explore the result, or a folder for many")
    add("--json", action="store_true", help="print each summary as one line of JSON")
    add("--force", action="store_true", help="replace existing outputs")
    add("--device", help="cpu, cuda, cuda:1, ... (default: a GPU if there is one)")
    if name not in ("ridge", "mesh"):
        add(
            "--chunk",
            type=int,
            default=2**20,
            help="points worked on at once (default: %(default)s)",
        )
