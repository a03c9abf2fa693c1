"""Every dense rule through `fedsiege.aggregate`, with a fifth of the rows shifted and assumed bad.

The limit is one pass over the rows. For a rule that compares all pairs, it is one multiply-add for
each coordinate of each pair, if that takes longer. A rule that no peer has stands beside the
fastest peer of a rule with the same main work.

By default, ByzFL's centered clipping moves once and ours three times. Its geometric median takes
three steps, and ours converges.

Extra memory is the peak of NumPy's allocations, against the input's size. That leaves out the
kernels' scratch space and torch's own: a few rows, and the columns that `dnc` draws.
"""

import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import fedsiege
from benchmarks.harness import OfLimit, Row, ask_peers, ms, ratio, timed
from benchmarks.limits import arithmetic_seconds, pass_seconds

SHAPES = [(15, 60_000), (37, 21_841), (100, 100_000), (100, 1_000_000), (1_000, 10_000)]
IN_PASSES = (
    *("mean", "median", "trimmed-mean", "meamed", "norm", "geometric-median"),
    *("centered-clipping", "fltrust", "signguard", "bucketing+mean", "arc+mean"),
    *("centered-clipping:iterations=1", "arc+trimmed-mean"),
)
ON_PAIRS = (
    *("krum", "multikrum", "bulyan", "density-peaks", "dnc", "foolsgold", "flame", "nnm+mean"),
    *("qubo", "cascade", "multisignal", "two-sided"),
)
# It compares pairs, but only on a sample of the coordinates, and a power iteration need not.
NEEDS_NO_MATRIX = ("dnc",)
# Each rule's extra memory is greatest, against its input, at one of these.
MEMORY_SHAPES = SHAPES[0], SHAPES[-1]


def measure() -> Iterator[Row]:
    peers = ask_peers("dense.py", *(f"{count}x{width}" for count, width in SHAPES))
    cells, memory = defaultdict(dict), defaultdict(float)
    for count, width in SHAPES:
        rows = np.random.default_rng(0).standard_normal((count, width), np.float32)
        rows[: count // 5] += 1
        shape = f"{count:,} x {width:,}"
        for rule in IN_PASSES + ON_PAIRS:
            reference = rows[-1] if rule == "fltrust" else None
            call = partial(fedsiege.aggregate, rows, rule, count // 5, reference)
            seconds = timed(call, 0.1)
            cells["speed-dense", rule][shape] = ms(seconds)
            cells["speed-dense-limit", rule][shape] = OfLimit(seconds, _limit(rule, rows))
            if peers:
                theirs, name = peers[f"{count}x{width}"], rule.partition(":")[0]
                alike = name if name in theirs else "multikrum" if rule in ON_PAIRS else "norm"
                cells["speed-dense-peers", rule][shape] = ratio(theirs[alike], seconds)
            if (count, width) in MEMORY_SHAPES:
                memory[rule] = max(memory[rule], _peak_bytes(call) / rows.nbytes)
    for rule, share in memory.items():
        cells["speed-dense", rule]["Extra memory"] = f"{share:.2f}"
    for (table, rule), found in cells.items():
        yield Row(table, {"Rule": f"`{rule}`"} | found)


def _limit(rule: str, rows: np.ndarray) -> float:
    count, width = rows.shape
    pairs = count * (count - 1) // 2 if rule in ON_PAIRS and rule not in NEEDS_NO_MATRIX else 0
    return max(pass_seconds(rows.nbytes), arithmetic_seconds(2 * pairs * width))


def _peak_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
