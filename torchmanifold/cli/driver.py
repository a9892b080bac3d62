"""Run a command on one file, or on many with reading, computing and writing overlapped."""

import glob
import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from tqdm import tqdm

from torchmanifold._cloud import as_integer
from torchmanifold.cli import one_line, stages
from torchmanifold.cli.clouds import NotNeeded, Outcome
from torchmanifold.cli.jobs import Job, Receipt, batch_jobs, is_batch, packs, single_job
from torchmanifold.cli.ranks import Ranks, choose_device, joined
from torchmanifold.cli.stages import Record
from torchmanifold.io import Table, check_destination

_STEPS = "{desc}: {bar} {n_fmt}/{total_fmt} [{elapsed}]"


def run(options: Namespace) -> int:
    as_integer(getattr(options, "chunk", 1000), "--chunk", least=1000)
    device = choose_device(options.device)
    with joined() as ranks:
        return (_many if is_batch(options) else _one)(options, device, ranks)


def _one(options: Namespace, device: torch.device, ranks: Ranks) -> int:
    job = single_job(options)
    for path in job.products if not ranks.rank else ():
        check_destination(path, force=options.force)
    with _bar(ranks, total=3, desc="reading", bar_format=_STEPS) as bar:
        table = stages.read(job, options)
        bar.set_description_str(options.command, refresh=False)
        bar.update()
        try:
            outcome = stages.compute({job: table}, options, device, ranks, bar)[job]
        except NotNeeded:
            return 0
        except ValueError as error:
            raise ValueError(f"{job.source}: {error}") from error
        bar.set_description_str("writing", refresh=False)
        bar.update()
        record = stages.write(job, outcome, None)
    print(_text(record, options.json))
    return 0


def _many(options: Namespace, device: torch.device, ranks: Ranks) -> int:
    jobs = batch_jobs(options)
    # Packs depend on the files alone, so that any number of ranks gives the same results.
    share = packs(jobs, alone=options.command in ("ridge", "mesh"))[ranks.rank :: ranks.size]
    records = []
    with _bar(ranks, total=sum(map(len, share)), unit="file") as bar:
        for record in _pipeline(share, options, device):
            records.append(record)
            bar.update()
    found = {record["source"]: record for part in ranks.gather(records) for record in part}
    if ranks.rank:
        return 0
    records = [found[str(job.source)] for job in jobs]
    failed = [record for record in records if "error" in record]
    for record in records:
        if options.json:
            print(_text(record, as_json=True))
        elif "error" not in record:
            print(record["source"], _text(record, as_json=False), "", sep="\n")
    earlier = sum(record.get("resumed", False) for record in records)
    tally = f"{len(records) - len(failed) - earlier:,} done, {earlier:,} already done"
    errors = (f"  {record['error']}" for record in failed)
    print(f"{tally}, {len(failed):,} failed", *errors, sep="\n", file=sys.stderr)
    return 1 if failed else 0


def _pipeline(share: list[list[Job]], options: Namespace, device: torch.device) -> Iterator[Record]:
    """While a pack is computed, the next is read and the last written."""
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        reading = [reader.submit(_read_pack, pack, options) for pack in share[:1]]
        writing: list[Future[Record]] = []
        for following in range(1, len(share) + 1):
            tables, receipts, settled = reading.pop().result()
            reading = [reader.submit(_read_pack, pack, options) for pack in share[following:][:1]]
            yield from settled
            outcomes = _compute_pack(tables, options, device)
            yield from (future.result() for future in writing)
            writing = [
                writer.submit(_write, job, x, receipts.get(job)) for job, x in outcomes.items()
            ]
            del tables, outcomes
        yield from (future.result() for future in writing)


def _read_pack(
    pack: list[Job], options: Namespace
) -> tuple[dict[Job, Table], dict[Job, Receipt], list[Record]]:
    """The tables to work on, their receipts, and the records of the jobs that need no work."""
    tables, receipts, settled = {}, {}, []
    for job in pack:
        try:
            if job.products:
                receipts[job] = receipt = Receipt(job, options)
                if record := receipt.record():
                    settled.append(record | {"source": str(job.source), "resumed": True})
                    continue
            for path in job.products:
                path.parent.mkdir(parents=True, exist_ok=True)
                check_destination(path, force=options.force or receipt.owns(path))
                for draft in path.parent.glob(f".{glob.escape(path.name[:100])}.*.part"):
                    draft.unlink()  # of a run that was killed
            tables[job] = stages.read(job, options)
        except (OSError, ValueError) as error:
            settled.append(_failure(job, error))
    return tables, receipts, settled


def _compute_pack(
    tables: dict[Job, Table], options: Namespace, device: torch.device
) -> dict[Job, Outcome | Exception]:
    """One bad cloud fails its whole batch, so halve the batch until it is alone."""
    try:
        return dict(stages.compute(tables, options, device, Ranks(), None))
    except (ValueError, RuntimeError, MemoryError) as error:
        if len(tables) == 1:
            return dict.fromkeys(tables, error)
    items, middle = list(tables.items()), len(tables) // 2
    first, second = (
        _compute_pack(dict(x), options, device) for x in (items[:middle], items[middle:])
    )
    return first | second


def _write(job: Job, outcome: Outcome | Exception, receipt: Receipt | None) -> Record:
    if isinstance(outcome, Exception):
        return _failure(job, outcome)
    try:
        return stages.write(job, outcome, receipt)
    except (OSError, ValueError) as error:
        return _failure(job, error)


def _failure(job: Job, error: Exception) -> Record:
    source, message = str(job.source), one_line(error)
    return {"source": source, "error": message if source in message else f"{source}: {message}"}


def _text(record: Record, as_json: bool) -> str:
    if as_json:
        return json.dumps({name: value for name, value in record.items() if name != "lines"})
    return "\n".join(f"{name:<11}{text}" for name, text in record["lines"].items())


def _bar(ranks: Ranks, **options: object) -> tqdm:
    """On a terminal only."""
    return tqdm(disable=bool(ranks.rank) or None, leave=False, mininterval=0, **options)
