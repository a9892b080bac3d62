"""``torchmanifold reach``."""

import math
from argparse import Namespace

import torch

from torchmanifold.cli.clouds import Clouds, Outcome
from torchmanifold.geometry import estimate_reach
from torchmanifold.geometry.reach.doubts import MESSAGES


def compute(clouds: Clouds, options: Namespace) -> list[Outcome]:
    return reaches(clouds, options.k)


def reaches(clouds: Clouds, k: int | None) -> list[Outcome]:
    """Any two points may set the reach, so a large cloud is sampled and not cut into pieces."""
    clouds.lead()
    points, batch = clouds.sample()
    reach = estimate_reach(points, clouds.dim, k=k, batch=batch)
    local, pairs = reach.local.cpu(), reach.pair.view(-1, 2).cpu()
    if clouds.is_large:
        parts = (part.to(clouds.device) for part in clouds.points.split(clouds.chunk))
        local = torch.cat(
            [
                clouds.from_sample(reach.local, part).where(part.isfinite().all(1), torch.nan).cpu()
                for part in parts
            ]
        )
        pairs = clouds.sampled()[pairs]

    outcomes, first = [], 0
    answers = reach.value, reach.is_bottleneck, reach._doubts
    each = zip(clouds.tables, pairs, *(part.view(-1).tolist() for part in answers), strict=True)
    for table, pair, value, bottleneck, doubt in each:
        rows = (pair - first).tolist() if math.isfinite(value) else None
        cause = "flat" if value == math.inf else "a bottleneck" if bottleneck else "curvature"
        message = MESSAGES[doubt] if doubt else ""
        text = f"{value:.4g}, set by {cause} at rows {rows}" if rows else f"{value:.4g}, {cause}"
        text = f"unresolved: {message}" if doubt else text
        text += f" (from {len(points):,} of the points)" * clouds.is_large
        summary = {
            "reach": value,
            "cause": cause,
            "pair": rows,
            "resolved": not doubt,
            "doubt": message,
        }
        fields = {"local_reach": local[first : first + len(table.points)].numpy()}
        outcomes.append(Outcome(table, fields, "local_reach", summary, {"reach": text}))
        first += len(table.points)
    return outcomes
