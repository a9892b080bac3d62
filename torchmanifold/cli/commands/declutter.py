"""``torchmanifold declutter``."""

from argparse import Namespace

from torch import Tensor

from torchmanifold.cli.clouds import Clouds, Outcome
from torchmanifold.reconstruct import declutter


def compute(clouds: Clouds, options: Namespace) -> list[Outcome]:
    def judge(points: Tensor, batch: Tensor | None) -> dict[str, Tensor]:
        return {"on_manifold": declutter(points, clouds.dim, batch=batch)}

    outcomes = []
    for table, fields in zip(clouds.tables, clouds.map(judge), strict=True):
        kept = fields["on_manifold"]
        clutter = int((~kept).sum())
        lines = {"clutter": f"{clutter:,} points, {clutter / len(kept):.1%}"}
        if options.drop:
            table, fields = table.rows(kept), {"row": kept.nonzero()[0]}
        outcomes.append(Outcome(table, fields, next(iter(fields)), {"clutter": clutter}, lines))
    return outcomes
