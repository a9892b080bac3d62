"""``torchmanifold denoise``."""

from argparse import Namespace
from dataclasses import replace

import numpy as np
from torch import Tensor

from torchmanifold.cli.clouds import Clouds, Outcome
from torchmanifold.reconstruct import denoise


def compute(clouds: Clouds, options: Namespace) -> list[Outcome]:
    def project(points: Tensor, batch: Tensor | None) -> dict[str, Tensor]:
        feet = denoise(points, clouds.dim, k=options.k, degree=options.degree, batch=batch)
        return {"feet": feet, "displacement": (feet - points).norm(dim=1)}

    outcomes = []
    for table, fields in zip(clouds.tables, clouds.map(project), strict=True):
        valid = fields["valid"] = np.isfinite(fields["displacement"])
        if not valid.any():
            raise ValueError("No point has neighbours that determine a patch. Lower --dim.")
        feet = fields.pop("feet")
        feet[~valid] = table.points[~valid]
        moved, invalid = float(np.median(fields["displacement"][valid])), int((~valid).sum())
        summary = {"displacement": moved, "invalid": invalid}
        lines = {"moved": f"{moved:.3g} (median), {invalid:,} invalid"}
        outcomes.append(
            Outcome(replace(table, points=feet), fields, "displacement", summary, lines)
        )
    return outcomes
