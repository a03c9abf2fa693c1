"""Timing, shared by every section. A section is a module whose `measure()` yields rows."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch

ROOT = Path(__file__).parent.parent
PEERS = Path(os.environ.get("FEDSIEGE_PEERS", ROOT / ".venv-peers")) / "bin" / "python"


class Row(NamedTuple):
    """A line of `docs/results/data/TABLE.csv`, by heading. A heading names its cell's unit."""

    table: str
    cells: dict[str, object]


class OfLimit(NamedTuple):
    """A cell that shows a time as a multiple of the least that the machine could take."""

    seconds: float
    limit: float

    def __str__(self) -> str:
        return ratio(self.seconds, self.limit)


def too_fast(rows: Iterable[Row]) -> list[str]:
    """The cells that beat their limit."""
    return [
        f"{table}, {next(iter(cells.values()))}, {heading}"
        for table, cells in rows
        for heading, cell in cells.items()
        if isinstance(cell, OfLimit) and cell.seconds < cell.limit
    ]


def figure(number: float) -> str:
    """Three significant digits, with no exponent."""
    return np.format_float_positional(number, 3, fractional=False, trim="-")


def ms(seconds: float) -> str:
    return figure(1000 * seconds)


def ratio(above: float, below: float) -> str:
    return f"{above / below:.1f}"


def timed(work: Callable[[], object], budget: float = 0.3) -> float:
    """The median seconds of `work`, after one call to warm up."""
    work()
    return settled(lambda: stopwatch(work), budget)


def stopwatch(work: Callable[[], object]) -> float:
    began = perf_counter()
    work()
    return perf_counter() - began


def settled(sample: Callable[[], float], budget: float) -> float:
    """The median of `sample()`, taken until the times agree or add up to `budget` seconds."""
    times = [sample()]
    while sum(times) < budget and len(times) < 200:
        # A few quick calls can agree by chance, while the cores are still waking.
        if len(times) >= 5 and sum(times) > budget / 5:
            low, middle, high = quantiles(times)
            if high - low < 0.05 * middle:
                break
        times.append(sample())
    return median(times)


def python(*arguments: object, **settings: Any) -> tuple[float, str]:
    """A new Python process's seconds, and what it printed. `settings` go to `subprocess.run`."""
    began, command = perf_counter(), [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **settings)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return perf_counter() - began, done.stdout


def ask_peers(script: str, *arguments: str) -> Any:
    """The JSON that a script in `peers/` prints last, at our thread count; None without peers."""
    if not PEERS.exists():
        return None
    # A forced OpenBLAS kernel would slow the peers' NumPy.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment["OMP_NUM_THREADS"] = str(torch.get_num_threads())
    command = [PEERS, ROOT / "benchmarks" / "peers" / script, *arguments]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])
