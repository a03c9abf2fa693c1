"""Recommender rounds, beside a per-client autograd loop and the `implicit` library."""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
import torch
from scipy.sparse import csr_matrix

from benchmarks.harness import OfLimit, Row, ms, ratio, timed
from benchmarks.limits import pass_seconds
from benchmarks.rounds import (
    ML_1M,
    ML_100K,
    STEAM,
    UNDER_O_D,
    in_new_process,
    loop_seconds,
    next_round_seconds,
    round_seconds,
    start,
)
from fedsiege.core.parallel import repeatable

_UNTUNED = "synthetic:users=2500,items=900,interactions=300000"


def _epoch_seconds(data, dimension: int) -> float:
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    matrix = csr_matrix((np.ones(len(data.train), "f"), data.train.copy(), data.offsets.copy()))
    times: list[float] = []
    model = BayesianPersonalizedRanking(
        dimension, iterations=8, num_threads=torch.get_num_threads(), random_state=0
    )
    model.fit(matrix, show_progress=False, callback=lambda _, seconds, *rest: times.append(seconds))
    return float(np.median(times))


def measure() -> Iterator[Row]:
    for defense in "mean", "median":
        ours, loop = round_seconds(ML_100K, defense=defense, **UNDER_O_D), loop_seconds(ML_100K)
        cells = {"Defense": f"`{defense}`", "Round (ms)": ms(ours), "Autograd loop (ms)": ms(loop)}
        yield Row("speed-rec-loop", cells | {"Speed-up": ratio(loop, ours)})

    for name, dataset, dimension in [
        ("ML-100K", ML_100K, 32),
        ("Steam", STEAM, 32),
        ("Last.fm", "lastfm", 32),
        ("ML-1M", ML_1M, 32),
        ("synthetic, dimension 50", _UNTUNED, 50),
    ]:
        run = start(dataset, dimension=dimension)
        # A round must write every row once and read it once, and no write is faster than a read.
        limit = 2 * pass_seconds(run.step().honest.values.nbytes)
        clean = next_round_seconds(run, 0.5)
        guarded = round_seconds(dataset, 0.5, dimension=dimension, defense="tailguard")
        with repeatable():
            evaluation = timed(run.track.evaluate)
        cells = {"Data": name, "Round (ms)": ms(clean)}
        more = {
            "Times the limit": OfLimit(clean, limit),
            "Round with `tailguard` (ms)": ms(guarded),
            "Evaluation (ms)": ms(evaluation),
        }
        yield Row("speed-rec", cells | more)
        if find_spec("implicit"):
            epoch = _epoch_seconds(run.track.data, dimension)
            beside = {"`implicit` epoch (ms)": ms(epoch), "Speed-up": ratio(epoch, clean)}
            yield Row("speed-rec-implicit", cells | beside)

    for model, share in ("mf", 0.15), ("ncf", 0.05):
        seconds, peak = in_new_process(ML_1M, model=model, attack="spattack-o-d", malicious=share)
        cells = {"Model": f"`{model}`", "Attackers": f"{share:.0%}", "Round (ms)": ms(seconds)}
        yield Row("speed-rec-memory", cells | {"Peak memory (GB)": f"{peak:.2f}"})
