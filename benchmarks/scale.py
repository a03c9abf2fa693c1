"""Synthetic data ten times the size of ML-1M, with every user in every round."""

from collections.abc import Iterator

from benchmarks.harness import Row, ms, ratio
from benchmarks.rounds import ML_1M, in_new_process, round_seconds, start

LARGE = "synthetic:users=60000,items=20000,interactions=10000000"


def measure() -> Iterator[Row]:
    rows = {dataset: len(start(dataset).step().honest) for dataset in (ML_1M, LARGE)}
    for defense in "mean", "median", "tailguard":
        small, large = (round_seconds(dataset, 2, defense=defense) for dataset in rows)
        at_that_rate = small * rows[LARGE] / rows[ML_1M]
        cells = {"Defense": f"`{defense}`", "Round (ms)": ms(large)}
        yield Row(
            "speed-scale", cells | {"Time per row, against ML-1M": ratio(large, at_that_rate)}
        )
    for defense in "median", "tailguard":
        for attack in "spattack-o-s", "spattack-o-d":
            seconds, peak = in_new_process(LARGE, attack=attack, defense=defense)
            cells = {"Attack": f"`{attack}`", "Defense": f"`{defense}`", "Round (ms)": ms(seconds)}
            yield Row("speed-scale-attacks", cells | {"Peak memory (GB)": f"{peak:.1f}"})
