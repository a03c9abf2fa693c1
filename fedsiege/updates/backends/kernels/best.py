"""The few highest scores in each line of a matrix, at a fraction of the cost of `topk`."""

from typing import Any

import numpy as np
from numpy import ndarray

from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.simd import if_less, lanes, load, splat, store, total


def hide(block: Any, first: int, lines: ndarray, columns: ndarray, barred: ndarray) -> None:
    """Write -inf at some pairs and whole columns of a block of lines that starts at `first`."""
    pairs = slice(*lines.searchsorted([first, first + len(block)]))
    block[lines[pairs] - first, columns[pairs]] = block[:, barred] = -np.inf


@kernel
def _insert(score: float, column: int, top: ndarray, places: ndarray) -> None:
    at = len(top) - 1
    while at > 0 and top[at - 1] < score:
        top[at], places[at] = top[at - 1], places[at - 1]
        at -= 1
    top[at], places[at] = score, column


@kernel
def _floor(scores: ndarray, line: int, count: int, peaks: ndarray) -> Any:
    """A score that `count` others exceed, from the peaks of a few parts of the line's start."""
    parts = peaks.shape[1]
    peaks[:] = -np.inf
    for start in range(0, min(scores.shape[1], 4 * count * count) - parts + 1, parts):
        for at in range(0, parts, lanes(scores)):
            peak, new = load(peaks, 0, at), load(scores, line, start + at)
            store(peaks, 0, at, if_less(peak, new, new, peak))
    floor = scores.dtype.type(-np.inf)
    for peak in peaks[0]:
        above = splat(scores, 0)
        for at in range(0, parts, lanes(scores)):
            above += if_less(splat(scores, peak), load(peaks, 0, at), 1, 0)
        floor = max(floor, peak if total(above) >= count else floor)
    return floor


@kernel
def highest(scores: ndarray, count: int) -> tuple[ndarray, ndarray]:
    """Per line, the `count` highest scores above -inf, falling, and their columns, or else -1."""
    lines, width = scores.shape
    best, columns = np.full((lines, count), -np.inf, scores.dtype), np.full((lines, count), -1)
    # About twice as many parts as places, in whole vectors.
    peaks = np.empty((1, 16 * min(count // 8 + 1, 16)), scores.dtype)
    for line in range(lines):
        # Starting from a floor spares most insertions.
        top, places, bar = best[line], columns[line], _floor(scores, line, count, peaks)
        for start in range(0, width, lanes(scores)):
            if not total(if_less(splat(scores, bar), load(scores, line, start), 1, 0)):
                continue
            for column in range(start, min(start + lanes(scores), width)):
                if scores[line, column] > bar:
                    _insert(scores[line, column], column, top, places)
                    bar = max(bar, top[count - 1])
    return best, columns
