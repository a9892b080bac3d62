"""``torchmanifold mesh``."""

from argparse import Namespace
from dataclasses import replace

import numpy as np

from torchmanifold.cli.clouds import Clouds, Outcome
from torchmanifold.reconstruct import triangulate

_MOST_DIMENSIONS = {".ply": 2, ".obj": 2, ".npz": 5, None: 5}


def compute(clouds: Clouds, options: Namespace) -> list[Outcome]:
    clouds.lead()
    if clouds.dim > _MOST_DIMENSIONS.get(options.suffix, 0):
        raise ValueError("Write a curve or a surface as .ply or .obj, or any mesh as .npz.")
    mesh = triangulate(clouds.points.to(clouds.device), clouds.dim, spacing=options.spacing)
    parts = mesh.index, mesh.vertices, mesh.simplices, mesh.boundary, mesh.inconsistent
    rows, vertices, simplices, boundary, inconsistent = (part.cpu().numpy() for part in parts)
    table = replace(clouds.tables[0].rows(rows), points=vertices, faces=simplices)
    numbers = np.arange(len(rows))
    fields = {
        "boundary": np.isin(numbers, boundary),
        "inconsistent": np.isin(numbers, inconsistent),
        "row": rows,
    }
    summary = {
        "vertices": len(rows),
        "simplices": len(simplices),
        "spacing": mesh.spacing,
        "euler_characteristic": mesh.euler_characteristic,
        "boundary_facets": len(boundary),
        "inconsistent": len(inconsistent),
    }
    lines = {
        "mesh": "{vertices:,} vertices, {simplices:,} simplices, spacing {spacing:.3g}",
        "topology": "Euler characteristic {euler_characteristic}, {boundary_facets:,} boundary "
        "facets, {inconsistent:,} inconsistent simplices",
    }
    lines = {name: text.format(**summary) for name, text in lines.items()}
    return [Outcome(table, fields, "boundary", summary, lines)]
