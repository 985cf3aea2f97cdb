"""Takes a job through its files: resumes it, reports bad files, and shows how far it is."""

import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanewise.base.errors import ArgumentError
from lanewise.cli.batch.job import Item, Job, Row
from lanewise.cli.batch.journal import Journal
from lanewise.cli.batch.worklist import Worklist
from lanewise.cli.terminal import counted, progress, remark


@dataclass
class Counts:
    files: int
    #: Those that an earlier run had finished.
    resumed: int = 0
    done: int = 0
    failed: int = 0


def run_batch(job: Job, sources: Sequence[Path], output: Path | None, dask: str | None) -> Counts:
    """Adds a row for each file to `output`, or without one prints it."""
    with ExitStack() as stack:
        worklist = stack.enter_context(closing(Worklist(sources, but=output)))
        counts = Counts(len(worklist))
        if not counts.files:
            raise ArgumentError(f"{sources[0]} holds no files")
        rows = stack.enter_context(closing(_rows(job, worklist.chunks(), dask)))
        journal = stack.enter_context(closing(Journal(output))) if output else None
        if journal:
            _resume(job, journal, worklist)
            counts.resumed = counts.files - len(worklist)

        advance = stack.enter_context(progress(counts.files, counts.resumed))
        for row in rows:
            advance(row.name)
            if journal:
                journal.add(row.line)
            else:
                sys.stdout.write(row.line.decode())
            if row.error:
                counts.failed += 1
                remark(f"{row.name}: {row.error}")
                continue
            counts.done += 1
            for note in row.assumed if counts.done == 1 else ():
                remark(f"assumed: {note}")
    return counts


def add_row(job: Job, name: str, digest: str, fields: dict[str, Any], output: Path) -> None:
    """For a single run, whose row joins those that are there."""
    with closing(Journal(output)) as journal:
        if not [x for x in journal.finished(job.fingerprint) if x == (name, digest)]:
            journal.add(job.row(name, digest, fields).line)


def _resume(job: Job, journal: Journal, worklist: Worklist) -> None:
    """Strikes the files that have a row for what they hold now."""
    unchecked = 0
    for name, digest in journal.finished(job.fingerprint):
        if name in worklist and (digest is None or digest == job.digest(worklist.read(name).data)):
            worklist.strike(name)
            unchecked += digest is None
    if unchecked:
        remark(
            f"assumed: no file has changed whose row has no digest ({counted(unchecked, 'row')})"
        )


def _rows(job: Job, chunks: Iterable[list[Item]], dask: str | None) -> Generator[Row, None, None]:
    if dask is None:
        for chunk in chunks:
            yield from job.rows(chunk)
        return
    try:
        from lanewise.cli.batch.cluster import rows_from_cluster
    except ImportError as error:
        raise ArgumentError("--dask needs Dask: install lanewise's dask extra") from error
    yield from rows_from_cluster(dask, job, chunks)
