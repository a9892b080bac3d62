"""The three stages of a job: read, compute and write."""

import contextlib
import math
from argparse import Namespace
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from torchmanifold._cloud import as_real
from torchmanifold.cli.clouds import Clouds, Outcome
from torchmanifold.cli.jobs import Job, Receipt
from torchmanifold.cli.ranks import Ranks
from torchmanifold.geometry import estimate_dimension
from torchmanifold.io import Table, atomic, check_fits, read_table, write_table

Record = dict[str, Any]  # a summary, with its text under "lines"; or a source and its "error"

_WIDE_FORMATS = (".npy", ".npz")
_SHOWN_COLUMNS = 8


def read(job: Job, options: Namespace) -> Table:
    table = read_table(job.source, options.columns)
    if not len(table.points):
        raise ValueError(f"{job.source} holds no points.")
    if job.suffix:
        check_fits(job.suffix, table)
    return table


@torch.no_grad()
def compute(
    tables: dict[Job, Table],
    options: Namespace,
    device: torch.device,
    ranks: Ranks,
    progress: tqdm | None,
) -> dict[Job, Outcome]:
    """Clouds of one kind share a batch."""
    command = import_module(f"torchmanifold.cli.commands.{options.command}")
    chunk = getattr(options, "chunk", 2**62)

    def clouds(jobs: list[Job], dim: int) -> Clouds:
        parts = [as_real(tables[job].points, "points") for job in jobs]
        points = parts[0] if len(parts) == 1 else torch.cat(parts)
        limit = chunk if len(parts) == 1 else len(points)
        return Clouds([tables[job] for job in jobs], points, dim, device, limit, ranks, progress)

    kinds, outcomes = defaultdict(list), {}
    for job, table in tables.items():
        alone = job if len(table.points) > chunk else None
        kinds[table.points.shape[1], table.points.dtype, job.suffix, alone].append(job)
    for (_, _, suffix, _), alike in kinds.items():
        dims = _dimensions(clouds(alike, 0), options)
        settings = Namespace(**vars(options), suffix=suffix, flat=suffix not in _WIDE_FORMATS)
        for dim in sorted(set(dims)):
            jobs = [job for job, own in zip(alike, dims, strict=True) if own == dim]
            for job, outcome in zip(
                jobs, command.compute(clouds(jobs, dim), settings), strict=True
            ):
                outcomes[job] = _introduced(outcome, job, tables[job], dim, options)
    return outcomes


def write(job: Job, outcome: Outcome, receipt: Receipt | None) -> Record:
    table, fields, lines = outcome.table, outcome.fields, outcome.lines
    if job.suffix and (dropped := check_fits(job.suffix, table)):
        lines["left out"] = f"{', '.join(dropped)}, which {job.suffix} cannot hold"
    record = _plain(outcome.summary) | {"lines": lines}
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(atomic(path)) for path in job.products]
        if job.suffix:
            if job.suffix == ".ply" and "quality" not in table.attributes:  # what MeshLab shows
                fields = fields | {"quality": fields[outcome.featured].astype("f4", copy=False)}
            write_table(files[0], job.suffix, table, fields)
        if job.report is not None:
            from torchmanifold.io.report import write_report

            title = f"{job.source.name}: {outcome.summary['command']}"
            write_report(files[-1], title, table, outcome.fields, outcome.featured, lines)
        for label, name, path in (
            ("written to", "output", job.output),
            ("report", "report", job.report),
        ):
            if path is not None:
                lines[label] = record[name] = str(path)
        if receipt is not None:
            for file in files:
                file.flush()
            receipt.write(record, [Path(file.name) for file in files])
    return record


def _dimensions(clouds: Clouds, options: Namespace) -> list[int]:
    if getattr(options, "dim", None) is not None:
        return [options.dim] * len(clouds.tables)
    points, batch = clouds.sample()
    dims = estimate_dimension(points, batch=batch).view(-1).tolist()
    if 0 in dims and options.command != "dimension":
        raise ValueError(
            "Could not find the dimension: the points are too few, or no manifold at any scale. "
            "Pass --dim 1 for a curve, or --dim 2 for a surface."
        )
    return dims


def _introduced(outcome: Outcome, job: Job, table: Table, dim: int, options: Namespace) -> Outcome:
    (count, ambient), names = table.points.shape, list(table.names)
    shown = names if len(names) <= _SHOWN_COLUMNS else [*names[:3], "...", names[-1]]
    head = {"source": str(job.source), "command": options.command, "points": count}
    outcome.summary = head | {"ambient": ambient, "columns": names, "dim": dim} | outcome.summary
    unknown = " (no manifold at any scale)" * (not dim and options.command == "dimension")
    outcome.lines = {
        "points": f"{count:,} in R^{ambient}, from {', '.join(shown)}",
        "dimension": f"{dim}{unknown}",
        **outcome.lines,
    }
    return outcome


def _plain(summary: dict[str, Any]) -> Record:
    """JSON has no infinity and no NaN."""
    return {
        n: None if isinstance(x, float) and not math.isfinite(x) else x for n, x in summary.items()
    }
