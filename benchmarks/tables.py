"""The sections' rows as the tables that the results pages are filled from.

A table is only ever replaced whole, so all its figures come from one run. Whatever needs a peer or
a GPU has a table of its own, which a run without one gives no rows and leaves alone.
"""

from collections import defaultdict
from collections.abc import Iterable

from benchmarks.harness import Row


def as_tables(rows: Iterable[Row]) -> dict[str, list[list[str]]]:
    """Each table's header, and then its lines. A cell that is missing or None stays empty."""
    lines = defaultdict(list)
    for table, cells in rows:
        lines[table].append({k: "" if cell is None else str(cell) for k, cell in cells.items()})
    tables = {}
    for name, found in lines.items():
        header = list(dict.fromkeys(heading for line in found for heading in line))
        tables[name] = [header, *([line.get(heading, "") for heading in header] for line in found)]
    return tables
