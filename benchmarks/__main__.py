"""Time fedsiege beside its peers: `python -m benchmarks [--save] [SECTION ...]`."""

import platform
from importlib import import_module
from time import perf_counter

import click
import pandas as pd
import torch

from benchmarks.harness import PEERS, too_fast
from benchmarks.pages import write_table
from benchmarks.tables import as_tables

SECTIONS = (
    *("dense", "image", "rec", "models", "own_models", "methods", "features", "scale"),
    *("crowds", "solvers", "loading", "sweeps", "commands", "grid", "audits"),
    *("gpu", "sparse_gpu", "rec_gpu"),
)


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--save", "saving", is_flag=True, help="Write the tables to docs/results/data.")
def main(sections: tuple[str, ...], saving: bool) -> None:
    """Print each section's tables. Fail at the end if a case took less time than its limit."""
    peers = "installed" if PEERS.exists() else "missing: run `make peers`"
    click.echo(f"{platform.machine()}, {torch.get_num_threads()} threads, peers {peers}")
    impossible = []
    for section in sections or SECTIONS:
        began = perf_counter()
        rows = list(import_module(f"benchmarks.{section}").measure())
        for name, (header, *lines) in as_tables(rows).items():
            click.echo(f"\n{name}\n{pd.DataFrame(lines, columns=header).to_string(index=False)}")
            if saving:
                write_table(name, [header, *lines])
        outcome = f"took {perf_counter() - began:.0f} s" if rows else "cannot run on this machine"
        click.echo(f"\n`{section}` {outcome}")
        impossible += too_fast(rows)
    if impossible:
        raise click.ClickException(
            f"these beat their limit, so it is wrong: {'; '.join(impossible)}"
        )


if __name__ == "__main__":
    main()
