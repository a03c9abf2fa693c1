"""Cells that are chosen a few at a time, as by a search, on workers that stay warm."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from os import PathLike
from pathlib import Path
from sys import maxsize
from tempfile import TemporaryDirectory
from typing import Any

from fedsiege.experiments.run import progress_bar
from fedsiege.experiments.sweeps.cells import Cell
from fedsiege.experiments.sweeps.checkpoints import Checkpoints
from fedsiege.experiments.sweeps.grid import Grid
from fedsiege.experiments.sweeps.local import Workers
from fedsiege.experiments.sweeps.options import SweepOptions
from fedsiege.experiments.sweeps.plan import Job, Planner
from fedsiege.experiments.sweeps.run import run_all, start_workers
from fedsiege.experiments.sweeps.store import results_folder
from fedsiege.plugins import fresh, reading_once


class Batches:
    """Runs what its folder does not hold yet."""

    def __init__(self, folder: Path, options: SweepOptions, stack: ExitStack) -> None:
        self.folder, self.options, self._stack = folder, options, stack
        self._planner = Planner(Grid("search", None, [], False, Path.cwd(), {}))
        self._workers: Workers | None = None
        self._played: dict[str, Job] = {}

    def job(self, options: Mapping[str, Any]) -> Job:
        """`options` are a run's, with underscores, and its `task`."""
        return self._planner.job(dict(options))

    def check(self, jobs: list[Job]) -> None:
        """Raise if any of these cannot run on its data. Nothing is trained or written."""
        self._warm_workers().check(jobs, [])

    def run(self, jobs: list[Job]) -> list[Cell]:
        """Each job's cell, finished or failed."""
        distinct, ended = {job.cell.id: job for job in jobs}, {}
        self._played |= distinct
        with (
            progress_bar("Runs", len(distinct), show=self.options.progress) as advance,
            closing(run_all(list(distinct.values()), self._warm_workers(), self.folder)) as ending,
        ):
            for cell, _ in ending:
                ended[cell.planned_id] = cell
                advance()
        return [ended[job.cell.id] for job in jobs]

    def drop_checkpoints(self) -> None:
        """For when none of the runs so far will go on to more rounds."""
        while self._played:
            checkpoints = Checkpoints(self.folder, self._played.popitem()[1].cell.identity)
            if checkpoints.latest():
                checkpoints.discard()

    def _warm_workers(self) -> Workers:
        if self._workers is None:
            workers = start_workers(self.folder, maxsize, self.options)
            self._workers = self._stack.enter_context(closing(workers))
        return self._workers


@contextmanager
def open_batches(out: str | PathLike[str] | None, options: SweepOptions) -> Iterator[Batches]:
    """With no folder, the cells last only as long as the block."""
    with ExitStack() as stack:
        folder = results_folder(stack.enter_context(TemporaryDirectory()) if out is None else out)
        stack.enter_context(reading_once(Path.cwd()))
        stack.enter_context(fresh())
        yield Batches(folder, options, stack)
