"""What a sweep costs besides training, through the command line and with its start-up."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import fedsiege
from benchmarks.harness import Row, ms, python
from fedsiege.experiments.sweeps.store import read_sweeps, write_cell

# With the clean baselines, 24 cells a seed.
GRID = """
dataset = "{dataset}"
attack = ["spattack-o-d", "spattack-l-s"]
malicious = [0.03, 0.05]
defense = ["mean", "median", {{name = "norm", limit = [0.5, 1]}}]
seed = {seeds}
rounds = 1
"""


def _sweep(folder: Path, dataset: str, seeds: int) -> tuple[float, dict[str, int]]:
    grid = folder / "grid.toml"
    grid.write_text(GRID.format(dataset=dataset, seeds=list(range(seeds))))
    seconds, printed = python("-m", "fedsiege", "sweep", grid, "--out", folder, "--json")
    return seconds, json.loads(printed)


def _row(case: str, cells: int, seconds: float) -> Row:
    return Row(
        "speed-sweeps", {"Sweep": case, "Cells": cells, "Per cell (ms)": ms(seconds / cells)}
    )


def measure() -> Iterator[Row]:
    tiny = "synthetic:users=60,items=80"
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for size, dataset, seeds in (("1,000", "synthetic", 4), ("60", tiny, 50)):
            seconds, counts = _sweep(folder, dataset, seeds)
            yield _row(f"{size} synthetic users", counts["ran"], seconds)

        # Stored files of a real size: 200 rounds, and a verdict on each of 1,000 users.
        large = fedsiege.run(attack="spattack-l-s", defense="fltrust", rounds=200, dimension=4)
        # A stored run counts only if it ends in the grid's last round.
        large = replace(large, records=[record | {"round": 1} for record in large.records])
        for cell in read_sweeps(folder)[0].cells:
            write_cell(folder, replace(cell, result=large))
        seconds, counts = _sweep(folder, tiny, 50)
        assert counts == {"ran": 0, "reused": 1200, "failed": 0}, counts
        yield _row("already finished", counts["reused"], seconds)
