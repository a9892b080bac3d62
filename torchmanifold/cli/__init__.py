"""The command line. Each command is a module with ``run``, loaded only when it is asked for."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from torchmanifold import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if arguments[:1] == ["fit"]:  # Lightning parses these
        options = {"command": "fit", "arguments": arguments[1:]}
    else:
        options = vars(_parser().parse_args(arguments))
    command = import_module(f"{__name__}.{options.pop('command')}")
    try:
        command.run(**options)
    except OSError as error:
        print(f"torchmanifold: {error.filename or 'error'}: {error.strerror}.", file=sys.stderr)
        return 1
    except ValueError as error:
        print(f"torchmanifold: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torchmanifold", description="Read the geometry of a manifold off its samples."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    about = "estimate a built-in shape, compare with its exact geometry and save a picture"
    demo = commands.add_parser("demo", help=about, description=about)
    demo.add_argument(
        "-o", "--output", type=Path, help="the picture (default: torchmanifold-demo.png)"
    )

    about = "estimate tangents, curvature and reach of a point file"
    example = "example: torchmanifold estimate scan.ply --dim 2 -o result.ply"
    estimate = commands.add_parser("estimate", help=about, description=about, epilog=example)
    add = estimate.add_argument
    add("source", type=Path, help="a .ply or .npy file")
    add("-o", "--output", type=Path, help="a .ply or .npy file for the results at each point")
    add("--dim", type=int, help="1 for a curve, 2 for a surface, ... (default: from the data)")
    add("-k", "--k", type=int, help="points in a neighbourhood (default: from the data)")
    add("--degree", type=int, help="of the fitted polynomials (default: 2 with -k, else chosen)")
    add("--viewpoint", type=float, nargs="+", metavar="X", help="for normals to face, not outward")
    add("--device", help="cpu, cuda, cuda:1, ... (default: a GPU if there is one)")
    commands.add_parser("fit", help="train a network with Lightning: fit --config NAME.yaml")
    for command in (demo, estimate):
        command.add_argument("--force", action="store_true", help="replace an existing output")
    return parser
