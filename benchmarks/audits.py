"""Whole default audits, through the command line and with its start-up. They take minutes."""

import json
from collections.abc import Iterator
from tempfile import TemporaryDirectory

from benchmarks.harness import Row, python

AUDITS = (
    "rec --dataset ml-100k --defense median",
    "image --dataset mnist --clients 30 --defense two-sided",
    "rec --dataset ml-100k --defense tailguard",
)


def measure() -> Iterator[Row]:
    for words in AUDITS:
        with TemporaryDirectory() as out:
            command = "-m", "fedsiege", "audit", *words.split(), "--out", out, "--json"
            seconds, printed = python(*command)
        cells = {"`fedsiege audit`": f"`{words}`", "Time (s)": round(seconds)}
        yield Row("speed-audits", cells | {"Runs": json.loads(printed)["runs"]})
