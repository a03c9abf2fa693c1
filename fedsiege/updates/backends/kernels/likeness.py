"""How alike a group's members are, and the votes that follow from it."""

import numpy as np
from numpy import ndarray

from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.blocks import Distances, matrix

_SHARING_STEPS = 3


@kernel
def fill_votes(
    block: Distances,
    usual: ndarray,
    f: ndarray,
    lengths: ndarray,
    trust: ndarray,
    scores: ndarray,
    copy: float,
    shares: ndarray,
    voters: ndarray,
) -> None:
    """See `Likeness.votes`."""
    for k in range(len(block.distinct)):
        span, group = slice(block.offsets[k], block.offsets[k + 1]), block.first + k
        if f[group] and usual[group]:
            alike = _likeness(matrix(block, k), usual[group], lengths[span])
            _drop_copies(alike, scores[span], copy, f[group], voters[span])
            _share_out(alike, trust[span] * voters[span], shares[span])


@kernel
def _likeness(distances: ndarray, usual: float, lengths: ndarray) -> ndarray:
    alike, inverse = np.empty(distances.shape, np.float32), 1 / np.maximum(lengths, 1e-300)
    for j in range(len(lengths)):
        line, out, own, own_inverse = distances[j], alike[j], lengths[j], inverse[j]
        for i in range(len(lengths)):
            near, over, under = (
                1 - line[i] * (1 / usual),
                lengths[i] * own_inverse,
                own * inverse[i],
            )
            out[i] = (near if near > 0 else 0.0) * (over if over < under else under)
        out[j] = 0
    return alike


@kernel
def _drop_copies(alike: ndarray, scores: ndarray, limit: float, most: int, voters: ndarray) -> None:
    """From the highest score down, drop whoever is so like a voter with no higher score."""
    for i in np.argsort(scores, kind="mergesort")[::-1]:
        twins, line = 0, alike[i]
        for j in range(len(scores)):
            twins += (line[j] > limit) & voters[j] & (scores[j] <= scores[i])
        if twins and most:
            voters[i], most = False, most - 1


@kernel
def _share_out(alike: ndarray, presence: ndarray, shares: ndarray) -> None:
    for _ in range(_SHARING_STEPS):
        crowds = shares.copy()
        for j in range(len(shares)):
            line, weight = alike[j], presence[j] * shares[j]
            for i in range(len(shares)):
                crowds[i] += weight * line[i]
        shares /= crowds


@kernel
def fill_offsets(
    block: Distances,
    core: ndarray,
    fewest: int,
    rounding: float,
    lengths: ndarray,
    variations: ndarray,
) -> None:
    """See `Likeness.offsets`."""
    for k in range(len(block.distinct)):
        span = slice(block.offsets[k], block.offsets[k + 1])
        if core[span].sum() >= fewest:
            _offsets(matrix(block, k), core[span], rounding, lengths[span], variations[span])


@kernel
def _offsets(
    distances: ndarray, core: ndarray, rounding: float, lengths: ndarray, variations: ndarray
) -> None:
    """From cosine distances alone, which are half the squared distances between unit rows."""
    size, count = len(core), core.sum()
    means = np.zeros(size)
    for j in np.flatnonzero(core):
        line = distances[j]
        for i in range(size):
            means[i] += line[i]
    means /= count
    overall = means[core].mean()
    # Of each row's products with the others, all taken from the core's mean.
    sums, squares = np.zeros(size), np.zeros(size)
    for j in np.flatnonzero(core):
        line, shift, before = distances[j], means[j] - overall, (sums[j], squares[j])
        for i in range(size):
            product = means[i] + shift - line[i]
            sums[i] += product
            squares[i] += product * product
        sums[j], squares[j] = before
    for i in range(size):
        others, own = count - core[i], max(2 * means[i] - overall, rounding)
        variance = squares[i] / others - (sums[i] / others) ** 2
        lengths[i] = np.sqrt(own) * count / others
        variations[i] = np.sqrt(max(variance / own, rounding))
