"""Spattack's grid as one sweep, and its report, beside a loop over clients with autograd."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Row, figure, python
from benchmarks.rounds import ML_100K, loop_seconds

_GRID = f"""
dataset = "{ML_100K}"
preset = "spattack"
defense = ["mean", "median", "norm"]
[[grid]]
attack = ["spattack-o-d", "spattack-o-s"]
malicious = [0.01, 0.03, 0.05]
[[grid]]
attack = ["spattack-l-d", "spattack-l-s"]
malicious = [0.05, 0.10, 0.15]
"""


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        Path(folder, "grid.toml").write_text(_GRID)
        sweep, _ = python("-m", "fedsiege", "sweep", "grid.toml", "--out", "grid", cwd=folder)
        report, _ = python("-m", "fedsiege", "report", "grid", cwd=folder)
    for case, seconds in {
        "`fedsiege sweep` of Spattack's grid on ML-100K, 39 runs": sweep,
        "`fedsiege report` of that sweep": report,
        "1,000 rounds of the autograd loop": 1000 * loop_seconds(ML_100K),
    }.items():
        yield Row("speed-grid", {"Case": case, "Time (s)": figure(seconds)})
