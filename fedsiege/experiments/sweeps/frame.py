"""A sweep as a tidy table."""

import re
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from fedsiege.experiments.sweeps.cells import Cell, Sweep, labelled_apart
from fedsiege.experiments.sweeps.current import default_options
from fedsiege.experiments.sweeps.solves import solver_figures
from fedsiege.experiments.sweeps.store import read_sweeps
from fedsiege.plugins.parameters import literal

if TYPE_CHECKING:
    import pandas as pd

# In "nnm+norm:limit=1e+16", a value ends at a comma or at a plus that starts the next name.
_PARAMETER = re.compile(r"[:,]([\w-]+)=((?:[^,+]|\+(?=\d))*)")


def results(folder: str | PathLike[str]) -> "pd.DataFrame":
    """Each current cell in `folder` once, with the last `sweep` that has it."""
    import pandas as pd

    sweeps = read_sweeps(folder)
    first: dict[str, Cell] = {}
    for cell in (cell for sweep in sweeps for cell in sweep.cells):
        first.setdefault(cell.id, cell)
    cells = {cell.id: cell for cell in _comparable(list(first.values()))}
    frames = [
        tidy(replace(sweep, cells=[cells[cell.id] for cell in sweep.cells])).assign(
            sweep=sweep.name
        )
        for sweep in sweeps
    ]
    return pd.concat(frames, ignore_index=True).drop_duplicates("cell", ignore_index=True)


def tidy(sweep: Sweep) -> "pd.DataFrame":
    """A row per cell: the axes, the status, the metrics, and then every other option."""
    import pandas as pd

    frame = pd.DataFrame(_row(cell, sweep.folder) for cell in sweep.cells)
    return frame[list(dict.fromkeys([*sweep.axes, *frame.columns]))]


def _comparable(cells: list[Cell]) -> list[Cell]:
    """Newest first, with the same columns, and with names that keep unlike results apart."""
    named = {(cell.config["task"], key) for cell in cells for key in cell.config}
    codes: dict[tuple[str, ...], str] = {}
    comparable = []
    for cell in labelled_apart(cells):
        task, code = cell.config["task"], cell.identity["code"]
        defaults = default_options(task).items()
        config = cell.config | {
            key: value for key, value in defaults if (task, key) in named and key not in cell.config
        }
        if codes.setdefault((task, config["attack"], config["defense"]), code) != code:
            config["defense"] += f" (fedsiege {code})"
        comparable.append(replace(cell, config=config))
    return comparable


def _row(cell: Cell, folder: str) -> dict[str, Any]:
    row: dict[str, Any] = {"status": cell.status}
    if result := cell.result:
        row |= result.metrics
        row |= {"rounds_run": result.records[-1]["round"]}
        row |= {"seconds_per_round": result.seconds_per_round}
        row |= solver_figures(cell, folder)
    row |= cell.config
    for option in ("attack", "defense"):
        for name, text in _PARAMETER.findall(cell.identity["config"][option]):
            row[f"{option}.{name.replace('-', '_')}"] = literal(text)
    return row | {
        "error": cell.error,
        "code": cell.identity["code"],
        "cell": cell.id,
        "clean": cell.clean,
    }
