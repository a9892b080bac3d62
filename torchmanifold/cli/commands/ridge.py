"""``torchmanifold ridge``."""

from argparse import Namespace
from dataclasses import replace

from torchmanifold.cli.clouds import Clouds, Outcome
from torchmanifold.io.coordinates import choose
from torchmanifold.io.table import FormatError
from torchmanifold.reconstruct import density_ridge


def compute(clouds: Clouds, options: Namespace) -> list[Outcome]:
    clouds.lead()
    (table,), weights = clouds.tables, None
    if options.weights is not None:
        try:
            weights = table.attributes[choose(table.attributes, [options.weights])[0]]
        except FormatError as error:
            names = ", ".join(table.attributes) or "none"
            raise ValueError(f"--weights must name one of the other columns: {names}.") from error
    ridge = density_ridge(
        clouds.points.to(clouds.device),
        clouds.dim,
        bandwidth=options.bandwidth,
        weights=weights,
        min_density=options.min_density,
    )
    found = {
        "row": ridge.index,
        "converged": ridge.converged,
        "density": ridge.density,
        "frames": ridge.frames,
    }
    fields = {name: part.cpu().numpy() for name, part in found.items()}
    table = replace(table.rows(fields["row"]), points=ridge.points.cpu().numpy())
    count, converged = len(ridge.points), int(ridge.converged.sum())
    summary = {"ridge_points": count, "converged": converged, "bandwidth": ridge.bandwidth}
    text = f"{count:,} points, {converged:,} converged, bandwidth {ridge.bandwidth:.3g}"
    return [Outcome(table, fields, "density", summary, {"ridge": text})]
