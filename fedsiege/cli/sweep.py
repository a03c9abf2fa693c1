"""`fedsiege sweep`, and what `reproduce` shares with it."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from os import PathLike
from typing import TYPE_CHECKING, Any

import click

from fedsiege.cli.options import json_option
from fedsiege.experiments.sweeps.grid import GridSource, load_grid
from fedsiege.experiments.sweeps.options import EVERY_SECONDS, SweepOptions
from fedsiege.experiments.sweeps.startup import import_without_gc

if TYPE_CHECKING:
    from fedsiege.experiments.sweeps.run import Outcome

jobs_option = click.option(
    "--jobs",
    type=click.IntRange(min=0),
    metavar="N",
    help="Worker processes; 0 runs the cells in this one.  [default: one per core]",
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run the cells on this Dask cluster."
)
_OPTIONS = (
    jobs_option,
    scheduler_option,
    click.option("--quick", is_flag=True, help="Apply the grid's [quick] table."),
    click.option("--dry-run", is_flag=True, help="Check and list the cells, and run none."),
    click.option(
        "--checkpoint-every",
        type=click.FloatRange(min=0),
        default=EVERY_SECONDS,
        show_default=True,
        metavar="SECONDS",
        help="The time between a cell's checkpoints.",
    ),
    json_option,
)


def sweep_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def execute(
    grid: GridSource, out: str | PathLike[str] | None, *, as_json: bool, **given: Any
) -> "Outcome":
    """Run a sweep and print what became of it. The caller sets the exit status."""
    options = SweepOptions(**given)
    # A mistake in the file is reported before torch is imported.
    load_grid(grid, quick=options.quick, overrides=options.overrides)
    run_sweep = import_without_gc("fedsiege.experiments.sweeps.run").run_sweep
    # Whatever a plug-in prints must not end up in the JSON.
    with redirect_stdout(sys.stderr):
        outcome = run_sweep(grid, out, progress=True, **given)
    sweep = outcome.sweep
    for reason in dict.fromkeys(pair["reason"] for pair in sweep.skipped):
        click.echo(f"Skipped: {reason}", err=True)
    if as_json:
        counts: dict[str, Any] = {key: getattr(outcome, key) for key in ("ran", "reused", "failed")}
        if options.dry_run:
            counts["cells"] = [
                {"id": cell.id, "status": cell.status, "config": cell.config}
                for cell in sweep.cells
            ]
        click.echo(json.dumps(counts))
    elif options.dry_run:
        for cell in sweep.cells:
            state = "stored" if cell.done else "to run"
            click.echo(f"{cell.id}  {state}  {cell.label(sweep.axes)}")
        waiting = len(sweep.cells) - outcome.reused
        click.echo(f"{len(sweep.cells)} cells: {waiting} to run, {outcome.reused} stored.")
    else:
        diverged = sum(cell.status == "diverged" for cell in sweep.cells)
        click.echo(
            f"{len(sweep.cells)} cells in {out}: "
            f"{outcome.ran} ran, {outcome.reused} reused, {outcome.failed} failed."
            + (f" {diverged} diverged." if diverged else "")
        )
    return outcome


@click.command("sweep")
@click.argument("grid")
@click.option("--out", metavar="DIR", help="The folder of results. What it holds is reused.")
@sweep_options
def command(grid: str, out: str | None, **options: Any) -> None:
    """Run every cell of a TOML grid that the folder does not hold yet.

    A grid uses the options of `rec` or `image`, and a list is an axis. If a cell fails, the others
    go on, the exit status is 1, and the next run tries it again.
    """
    if execute(grid, out, **options).failed:
        sys.exit(1)
