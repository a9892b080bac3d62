"""``torchmanifold estimate``."""

from argparse import Namespace

import numpy as np
import torch
from torch import Tensor

from torchmanifold.cli.clouds import Clouds, Outcome
from torchmanifold.cli.commands.reach import reaches
from torchmanifold.geometry import Geometry, estimate_geometry, estimate_normals
from torchmanifold.geometry.errors import widened
from torchmanifold.geometry.estimate import align_normals
from torchmanifold.io.table import Columns, Table


def compute(clouds: Clouds, options: Namespace) -> list[Outcome]:
    ambient = clouds.points.shape[1]
    orient = options.viewpoint or ("outward" if ambient == clouds.dim + 1 else None)
    guides = None
    if clouds.is_large and orient == "outward":  # no piece can tell by itself
        guides, orient = estimate_normals(clouds.sample()[0], orient=orient), None

    def fields(points: Tensor, batch: Tensor | None) -> dict[str, Tensor]:
        geometry = estimate_geometry(
            points, clouds.dim, k=options.k, degree=options.degree, orient=orient, batch=batch
        )
        if guides is not None:
            align_normals(geometry, clouds.from_sample(guides, points))
        found = {name: getattr(geometry, name) for name in _names(geometry, ambient, options)}
        found |= geometry.eigenvalue_features if options.features else {}
        if options.flat:  # such formats store results in float32
            found = {n: x.float() if x.is_floating_point() else x for n, x in found.items()}
        own = torch.zeros_like(found["valid"], dtype=torch.long) if batch is None else batch
        return found | {
            "k": geometry.k.view(-1)[own].int(),
            "degree": geometry.degree.view(-1)[own].short(),
        }

    widest = options.k and widened(options.k, clouds.dim)  # the errors take a wider fit
    outcomes = list(map(_outcome, clouds.tables, clouds.map(fields, widest)))
    for outcome, reach in zip(outcomes, reaches(clouds, None), strict=True):
        outcome.fields |= reach.fields
        outcome.summary |= reach.summary
        outcome.lines |= reach.lines
    return outcomes


def _names(geometry: Geometry, ambient: int, options: Namespace) -> list[str]:
    hypersurface, curved = ambient == geometry.dim + 1, options.degree != 1
    names = ["valid", "outliers", "radii", "residuals"] + ["normals"] * hypersurface
    names += ["max_curvature"] * curved
    if options.output is None and options.report is None:
        return names
    names += ["tangent_error"] + ["curvature_error"] * curved
    if curved and hypersurface:
        names += ["principal_curvatures", "mean_curvature", "gaussian_curvature"]
    elif curved:
        names += ["scalar_curvature"]
    if not options.flat:
        names += ["frames", "foot_points"]
        names += ["second_fundamental_form", "mean_curvature_vector"] * curved
    return names


def _outcome(table: Table, fields: Columns) -> Outcome:
    valid = fields["valid"]
    if not valid.any():
        raise ValueError(
            "No point has neighbours that determine a patch of this dimension. "
            "Lower --dim, or raise -k."
        )
    k, degree = (int(np.median(fields.pop(name))) for name in ("k", "degree"))
    invalid, outliers = int((~valid).sum()), int(fields["outliers"].sum())
    noise = float(np.median(fields["residuals"][valid]))
    summary = {"invalid": invalid, "outliers": outliers, "k": k, "degree": degree, "noise": noise}
    lines = {
        "fit": f"k {k}, degree {degree}, {invalid:,} invalid, {outliers:,} outliers",
        "noise": f"{noise:.3g} (median residual)",
    }
    if "max_curvature" not in fields:
        return Outcome(table, fields, "residuals", summary, lines)
    summary["curvature"] = float(np.median(fields["max_curvature"][valid]))
    lines["curvature"] = f"{summary['curvature']:.3g} (median largest)"
    return Outcome(table, fields, "max_curvature", summary, lines)
