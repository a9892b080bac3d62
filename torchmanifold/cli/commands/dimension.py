"""``torchmanifold dimension``."""

from argparse import Namespace

import numpy as np
from torch import Tensor

from torchmanifold.cli.clouds import Clouds, Outcome
from torchmanifold.geometry import estimate_dimension


def compute(clouds: Clouds, options: Namespace) -> list[Outcome]:
    def pointwise(points: Tensor, batch: Tensor | None) -> dict[str, Tensor]:
        return {"dimension": estimate_dimension(points, pointwise=True, batch=batch).byte()}

    outcomes = []
    for table, fields in zip(clouds.tables, clouds.map(pointwise), strict=True):
        counts = np.bincount(fields["dimension"])
        shares = {str(dim): n / counts.sum() for dim, n in enumerate(counts.tolist()) if n}
        text = ", ".join(f"{share:.1%} have {dim}" for dim, share in shares.items())
        outcomes.append(
            Outcome(table, fields, "dimension", {"shares": shares}, {"pointwise": text})
        )
    return outcomes
