"""Time ByzFL's and Flower's rules: `dense.py ROWSxCOLUMNS ...`. Runs in the peers' environment.

Prints, per shape and rule, the fastest path's seconds.
"""

import json
import sys
from functools import partial
from statistics import median
from time import perf_counter

import byzfl
import numpy as np
import torch
from flwr.server.strategy import aggregate as flower

# Once there are this many numbers, a path that is this much slower than the best is not run again.
TELLING, HOPELESS = 10**7, 2.5
# ByzFL's NNM copies every row's neighbours, n^2 d numbers in all, so it gets fewer columns.
MOST_NEIGHBOURS = 250_000_000


def draw(count, width):
    """The rows of benchmarks/dense.py."""
    rows = np.random.default_rng(0).standard_normal((count, width), np.float32)
    rows[: count // 5] += 1
    return rows


def paths(rows):
    """Rule -> path -> a call. Every rule has its default settings."""
    count, f = len(rows), len(rows) // 5

    def before_mean(transform):
        return lambda vectors: byzfl.Average()(transform(vectors))

    rules = {
        "mean": byzfl.Average(),
        "median": byzfl.Median(),
        "trimmed-mean": byzfl.TrMean(f),
        "meamed": byzfl.Meamed(f),
        "norm": before_mean(byzfl.Clipping(1.0)),
        "krum": byzfl.Krum(f),
        "multikrum": byzfl.MultiKrum(f),
        "geometric-median": byzfl.GeometricMedian(),
        "centered-clipping": lambda vectors: byzfl.CenteredClipping()(vectors),
        "nnm+mean": before_mean(byzfl.NNM(f)),
        "bucketing+mean": before_mean(byzfl.Bucketing(2)),
        "arc+mean": before_mean(byzfl.ARC(f)),
        "arc+trimmed-mean": lambda vectors: byzfl.TrMean(f)(byzfl.ARC(f)(vectors)),
    }
    found = {}
    for name, rule in rules.items():
        given = rows[:, : MOST_NEIGHBOURS // count**2].copy() if name == "nnm+mean" else rows
        found[name] = {
            "ByzFL NumPy": partial(rule, given),
            "ByzFL torch": partial(rule, torch.from_numpy(given)),
        }
    replies = [([row], 1) for row in rows]
    found["mean"]["Flower"] = partial(flower.aggregate, replies)
    found["median"]["Flower"] = partial(flower.aggregate_median, replies)
    found["trimmed-mean"]["Flower"] = partial(flower.aggregate_trimmed_avg, replies, f / count)
    found["krum"]["Flower"] = partial(flower.aggregate_krum, replies, f, 0)
    found["multikrum"]["Flower"] = partial(flower.aggregate_krum, replies, f, count - f)
    if count < 20:
        # It measures all distances anew for each pick, which takes minutes for 100 rows.
        found["bulyan"] = {
            "Flower": lambda: flower.aggregate_bulyan(
                list(replies), f, flower.aggregate_krum, to_keep=0
            )
        }
    return found


def timed(work, rows, original):
    """The median of repeats for a quick call, and a single one for a slow call."""
    times = []
    while sum(times) < (0.05 if len(times) > 1 else 0.15) and len(times) < 100:
        began = perf_counter()
        work()
        times.append(perf_counter() - began)
        # ByzFL's clipping overwrites its input, and would have nothing left to clip.
        if not np.array_equal(rows[:, 0], original[:, 0]):
            rows[:] = original
    return median(times[1:] or times)


def main():
    report, hopeless = {}, set()
    for shape in sys.argv[1:]:
        count, width = map(int, shape.split("x"))
        report[shape] = {}
        original = draw(count, width)
        rows = original.copy()
        for rule, calls in paths(rows).items():
            times = {
                path: timed(call, rows, original)
                for path, call in calls.items()
                if (rule, path) not in hopeless
            }
            seconds = min(times.values())
            if count * width >= TELLING:
                hopeless |= {(rule, path) for path in times if times[path] > HOPELESS * seconds}
            if rule == "nnm+mean" and (columns := MOST_NEIGHBOURS // count**2) < width:
                seconds *= width / columns
            report[shape][rule] = seconds
    print(json.dumps(report))


main()
