"""Which files to read and to write, and the receipts that let an interrupted run resume."""

import json
import os
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from torchmanifold import __version__
from torchmanifold.io import READERS, WRITERS, atomic

_RECEIPTS = ".torchmanifold"
_ALIKE = {".tsv": ".csv", ".txt": ".csv", ".mat": ".npz", ".pt": ".npz", ".safetensors": ".npz"}
_ALIKE |= {suffix: suffix for suffix in WRITERS if suffix != ".obj"}
_INCIDENTAL = ("sources", "output", "report", "json", "force", "device", "format")
_PACK_BYTES, _PACK_FILES = 2**22, 256


class Job(NamedTuple):
    source: Path
    output: Path | None
    report: Path | None

    @property
    def suffix(self) -> str | None:
        return None if self.output is None else self.output.suffix.lower()

    @property
    def products(self) -> list[Path]:
        return [path for path in (self.output, self.report) if path is not None]


def is_batch(options: Namespace) -> bool:
    return len(options.sources) > 1 or options.sources[0].is_dir()


def single_job(options: Namespace) -> Job:
    job = Job(options.sources[0], options.output, options.report)
    if job.output is not None and job.output.is_dir():
        job = job._replace(output=job.output / (job.source.stem + _suffix(job.source, options)))
    if job.output is not None and job.suffix not in WRITERS:
        raise ValueError(f"{job.output} has no known extension. Use one of {', '.join(WRITERS)}.")
    if job.output is not None and options.format and job.suffix != f".{options.format}":
        raise ValueError(f"--format is {options.format}, and the output {job.output}. Drop one.")
    if job.report is not None and job.report.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--report names a page, and {job.report} does not end in .html.")
    return job


def batch_jobs(options: Namespace) -> list[Job]:
    """The results mirror the sources' folders."""
    for folder in filter(None, (options.output, options.report)):
        if folder.is_file() or (
            not folder.exists() and folder.suffix.lower() in (*WRITERS, ".html")
        ):
            raise ValueError(
                f"Many sources need a folder for their results, and {folder} is a file."
            )
    listed = (found for source in options.sources for found in _files(source, options.output))
    sources = list({os.path.abspath(source): source for source in listed}.items())
    if not sources:
        raise ValueError(f"Found no point files. They end in one of {', '.join(READERS)}.")
    tops = [os.path.abspath(s if s.is_dir() else s.parent) for s in options.sources]
    names = [Path(whole).relative_to(os.path.commonpath(tops)) for whole, _ in sources]
    stems = Counter(str(name.with_suffix("")).lower() for name in names)
    jobs = []
    for (_, source), name in zip(sources, names, strict=True):
        stem = name.with_suffix("") if stems[str(name.with_suffix("")).lower()] == 1 else name
        output = options.output and options.output / f"{stem}{_suffix(source, options)}"
        jobs.append(Job(source, output, options.report and options.report / f"{stem}.html"))
    outputs = Counter(job.output.resolve() for job in jobs if job.output)
    if max(outputs.values(), default=1) > 1 or any(s.resolve() in outputs for _, s in sources):
        raise ValueError("The results would replace sources, or each other. Choose another folder.")
    return jobs


def packs(jobs: list[Job], alone: bool) -> list[list[Job]]:
    """Runs of small files that share a batch, and large files one by one."""
    runs: list[list[Job]] = []
    filled = 0
    for job in jobs:
        size = job.source.stat().st_size if job.source.exists() else 0
        if alone or not runs or filled + size > _PACK_BYTES or len(runs[-1]) == _PACK_FILES:
            runs.append([])
            filled = 0
        runs[-1].append(job)
        filled += size
    return runs


class Receipt:
    """Says that a job's files came from this source and these options, and keeps its summary."""

    def __init__(self, job: Job, options: Namespace) -> None:
        self._job, product = job, job.products[0]
        self._path = product.parent / _RECEIPTS / f"{product.name}.json"
        settings = {name: x for name, x in vars(options).items() if name not in _INCIDENTAL}
        self._task = {"version": __version__, "source": _stamp(job.source), **settings}

    def record(self) -> dict[str, Any] | None:
        """The summary, if the work is done."""
        stored = self._stored()
        stamps = [_stamp(path) for path in self._job.products]
        return (
            stored["record"] if (stored["task"], stored["stamps"]) == (self._task, stamps) else None
        )

    def owns(self, path: Path) -> bool:
        """Whether an interrupted run of this very task wrote the file."""
        stored = self._stored()
        return stored["task"] == self._task and _stamp(path) in stored["stamps"]

    def write(self, record: dict[str, Any], drafts: list[Path]) -> None:
        """Before the drafts take their names, so that no finished file is ever without one."""
        self._path.parent.mkdir(exist_ok=True)
        stored = {"task": self._task, "stamps": list(map(_stamp, drafts)), "record": record}
        with atomic(self._path) as file:
            file.write(json.dumps(stored).encode())

    def _stored(self) -> dict[str, Any]:
        try:
            return json.loads(self._path.read_text())
        except (OSError, ValueError):
            return {"task": None, "stamps": []}


def _stamp(path: Path) -> list[int] | None:
    return [path.stat().st_size, path.stat().st_mtime_ns] if path.exists() else None


def _files(source: Path, output: Path | None) -> list[Path]:
    if not source.is_dir():
        return [source]
    found = (
        path for path in source.rglob("*") if path.suffix.lower() in READERS and path.is_file()
    )
    inside = output is not None and source.resolve() in output.resolve().parents
    return sorted(
        path
        for path in found
        if not any(part.startswith(".") for part in path.relative_to(source).parts)
        and not (inside and output is not None and output.resolve() in path.resolve().parents)
    )


def _suffix(source: Path, options: Namespace) -> str:
    if options.format:
        return f".{options.format}"
    return ".ply" if options.command == "mesh" else _ALIKE.get(source.suffix.lower(), ".ply")
