"""Loading ten million interactions, beside `pandas.read_csv` on the same file.

Our time covers everything: parsing, encoding ids, merging repeats and the split. Each reading has a
new process, so that neither a cache nor memory freed by an earlier one can help.
Imports are left out.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.harness import Row, ms, python, ratio

ROWS = 10_000_000
FORMS = {
    "numbers": "numeric ids, rating and time",
    "many-users": "a million users",
    "dates": "ISO dates",
    "text": "text ids",
    "pairs": "two numeric columns",
}


def as_text(prefix, numbers):
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def write(path, form, rows, rng):
    """Synthetic rows in random order, with repeats."""
    users = rng.integers(max(rows // (10 if form == "many-users" else 160), 1), size=rows)
    items = (20_000 * rng.random(rows) ** 2).astype(np.int64)
    times = rng.integers(10**9, 17 * 10**8, size=rows)
    columns = {
        "user_id": as_text("user-", users) if form == "text" else users,
        "item_id": as_text("B00", items) if form == "text" else items,
        "rating": rng.integers(1, 6, size=rows),
        "timestamp": times.astype("datetime64[s]") if form == "dates" else times,
    }
    if form == "pairs":
        del columns["rating"], columns["timestamp"]
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def seconds(reader, path):
    script = (
        "import sys, time, fedsiege.datasets.tables.read\n"
        "from pandas import read_csv\n"
        "from fedsiege.datasets.load import load_interactions\n"
        f"began = time.perf_counter(); {reader}(sys.argv[1]); print(time.perf_counter() - began)"
    )
    return float(python("-c", script, path)[1])


def measure() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ratings.csv")
        for form, case in FORMS.items():
            write(path, form, ROWS, rng)
            theirs = seconds("read_csv", path)
            # The first reading may compile, so the better of two counts.
            ours = min(seconds("load_interactions", path) for _ in range(2))
            theirs = min(theirs, seconds("read_csv", path))
            cells = {"File": case, "fedsiege (ms)": ms(ours), "`read_csv` (ms)": ms(theirs)}
            yield Row("speed-loading", cells | {"Times `read_csv`": ratio(ours, theirs)})
