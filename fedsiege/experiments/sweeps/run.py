"""Run the cells of a grid that a folder does not hold yet."""

import sys
import time
import warnings
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedsiege.core.errors import InputError
from fedsiege.experiments.sweeps.atomic import WriteError
from fedsiege.experiments.sweeps.cells import Cell, Sweep, labelled_apart
from fedsiege.experiments.sweeps.checkpoints import Checkpoints
from fedsiege.experiments.sweeps.claims import claim
from fedsiege.experiments.sweeps.frame import tidy
from fedsiege.experiments.sweeps.grid import GridSource, load_grid
from fedsiege.experiments.sweeps.identity import cell_id
from fedsiege.experiments.sweeps.local import InProcess, Processes, Workers, share_cores
from fedsiege.experiments.sweeps.options import SweepOptions
from fedsiege.experiments.sweeps.plan import Job, plan
from fedsiege.experiments.sweeps.progress import sweep_progress
from fedsiege.experiments.sweeps.store import read_cell, results_folder, write_cell, write_sweep
from fedsiege.experiments.sweeps.worker import failed
from fedsiege.plugins import fresh, reading_once

if TYPE_CHECKING:
    import pandas as pd

_RETRY_SECONDS = 0.2


@dataclass(frozen=True)
class Outcome:
    """Every cell either ran, was reused or failed, except in a dry run."""

    sweep: Sweep
    """To save memory, its results have only their last round. `read_sweeps` gives them whole."""
    ran: int
    reused: int
    failed: int


def sweep(
    grid: GridSource, out: str | PathLike[str], *, progress: bool = True, **options: Any
) -> "pd.DataFrame":
    """Run a grid (a TOML file or a dict) into the folder `out`, and return a row per cell.

    `options` are `overrides`, and those of `fedsiege sweep`: `jobs`, `scheduler`, `quick`,
    `dry_run` and `checkpoint_every`. A failed cell has its cause in the column `error`.
    """
    outcome = run_sweep(grid, out, progress=progress, **options)
    for reason in dict.fromkeys(pair["reason"] for pair in outcome.sweep.skipped):
        warnings.warn(f"skipped: {reason}", stacklevel=2)
    if outcome.failed:
        warnings.warn(f"{outcome.failed} of the cells failed; see the column 'error'", stacklevel=2)
    return tidy(outcome.sweep)


def run_sweep(source: GridSource, out: str | PathLike[str] | None, **given: Any) -> Outcome:
    """Check the whole grid, and only then write or train. Only a dry run needs no `out`."""
    options = SweepOptions(**given)
    if not out and not options.dry_run:
        raise InputError("give a folder for the results, with --out")
    folder = results_folder(out or ".", writing=not options.dry_run)
    grid = load_grid(source, quick=options.quick, overrides=options.overrides)
    with reading_once(grid.path.parent if grid.path else Path.cwd()), fresh():
        planned = plan(grid)
        cells = [_brief(read_cell(folder, job.cell)) if out else job.cell for job in planned.jobs]
        waiting = [job for job, cell in zip(planned.jobs, cells, strict=True) if not cell.done]
        started = datetime.now(UTC).isoformat(timespec="microseconds")
        where = str(folder), str(Path.cwd())
        found = Sweep(grid.name, started, planned.axes, [], planned.skipped, *where, grid.names)
        found = found.with_cells(cells)
        workers = start_workers(folder, 0 if options.dry_run else len(waiting), options)
        with closing(workers):
            workers.check(_one_seed_each(waiting), planned.axes)
            if options.dry_run:
                return Outcome(found, 0, len(cells) - len(waiting), 0)
            write_sweep(folder, found)
            with closing(run_all(waiting, workers, folder)) as ending:
                outcome = _gather(found, ending, show=options.progress and bool(waiting))
    if waiting and any(cell.files for cell in outcome.sweep.cells):
        # Only now is it known what those cells read, and so what their ids are.
        with suppress(WriteError):
            write_sweep(folder, outcome.sweep)
    return outcome


def _gather(found: Sweep, ending: Iterable[tuple[Cell, bool]], *, show: bool) -> Outcome:
    cells = {cell.planned_id: cell for cell in found.cells}
    ran, failures, causes = 0, 0, set[str]()
    with sweep_progress(sum(not cell.done for cell in found.cells), show=show) as advance:
        for cell, ran_here in ending:
            cells[cell.planned_id] = cell
            ran, failures = ran + (cell.done and ran_here), failures + (not cell.done)
            if show and not cell.done:
                trace = "" if cell.error in causes else cell.traceback
                print(f"{trace}Failed: {cell.label(found.axes)}: {cell.error}", file=sys.stderr)
                causes.add(cell.error)
            advance()
    ended = found.with_cells(labelled_apart(list(cells.values())))
    return Outcome(ended, ran, len(cells) - ran - failures, failures)


def start_workers(out: Path, cells: int, options: SweepOptions) -> Workers:
    every = options.checkpoint_every
    if cells and options.scheduler:
        from fedsiege.experiments.sweeps.cluster import Cluster

        return Cluster(out, every, options.scheduler)
    if cells and options.jobs != 0:
        return Processes(out, every, *share_cores(options.jobs, cells))
    return InProcess(out, every)


def _one_seed_each(jobs: list[Job]) -> list[Job]:
    """A seed changes no count or size, so one of them shows whether a setting can run."""
    settings = {}
    for job in reversed(jobs):
        identity = job.cell.identity
        settings[cell_id(identity | {"config": identity["config"] | {"seed": None}})] = job
    # An attacked cell comes before its baseline, whose error would not show the grid's values.
    ordered = [*reversed(settings.values())]
    return _in_running_order(sorted(ordered, key=lambda job: not job.cell.clean))


def _in_running_order(jobs: list[Job]) -> list[Job]:
    """Workers keep the last data and split, and a longer run goes on from a shorter one."""
    return sorted(jobs, key=lambda j: (j.cell.identity["data"], j.config.rounds, j.config.seed))


def run_all(
    jobs: list[Job], workers: Workers, out: Path
) -> Generator[tuple[Cell, bool], None, None]:
    """Each cell as it ends, and whether it ran here rather than in another sweep."""
    jobs = _in_running_order(jobs)
    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(max(1, workers.slots)))
        # If cut short, in reverse order: drop the queue, stop the workers, and the threads end.
        stack.push(lambda error, *_: workers.close() if error else None)
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        while jobs:
            if workers.slots:
                # The context holds the plug-ins as they were read.
                futures = [
                    threads.submit(copy_context().run, _attempt, job, workers, out) for job in jobs
                ]
                attempts = (future.result() for future in as_completed(futures))
            else:
                attempts = (_attempt(job, workers, out) for job in jobs)
            ended = set()
            for attempt in filter(None, attempts):
                ended.add(attempt[0].planned_id)
                yield attempt
            if jobs := [job for job in jobs if job.cell.id not in ended]:
                time.sleep(_RETRY_SECONDS)


def _attempt(job: Job, workers: Workers, out: Path) -> tuple[Cell, bool] | None:
    """None while someone else is at work on this run."""
    with claim(Checkpoints(out, job.cell.identity).folder) as claimed:
        if not claimed:
            return None
        if (cell := read_cell(out, job.cell)).done:
            return _brief(cell), False
        cell = workers.run(job)
        try:
            write_cell(out, cell)
        except WriteError as error:
            cell = failed(job.cell, error)
            with suppress(WriteError):
                write_cell(out, cell)
        return _brief(cell), True


def _brief(cell: Cell) -> Cell:
    if not cell.result:
        return cell
    return replace(cell, result=replace(cell.result, records=cell.result.records[-1:], verdicts={}))
