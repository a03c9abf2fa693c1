"""The gradient of a contrastive loss on each recommender client's items."""

import numpy as np
from numpy import float32, ndarray, uint32

from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.simd import (
    lanes,
    load,
    prefetch,
    splat,
    store,
    total,
)


@kernel
def by_client(
    offsets: ndarray, clients: ndarray, source: ndarray, starts: ndarray
) -> tuple[ndarray, ndarray]:
    """The item and the stored row of each row, listed client by client."""
    cursor, items, stored = starts.copy(), np.empty_like(source), np.empty_like(source)
    for item in range(len(offsets) - 1):
        for row in range(offsets[item], offsets[item + 1]):
            at = cursor[clients[row]]
            items[at], stored[at], cursor[clients[row]] = item, source[row], at + 1
    return items, stored


@kernel
def add_contrast(
    first: int,
    last: int,
    pairs: tuple[ndarray, ...],
    sent: tuple[ndarray, ndarray, ndarray],
    model: ndarray,
    draws: ndarray,
    alpha: float,
    negatives: int,
    rows: ndarray,
) -> None:
    """InfoNCE: each positive must pick another positive out of the next few pairs' negatives."""
    _, places, offsets, positives, others = pairs
    starts, items, stored = sent
    width, step, ascent = model.shape[1], lanes(model), np.zeros_like(model)
    rivals, pulls = np.empty(negatives + 1, uint32), np.empty(negatives + 1, float32)
    for k in range(first, last):
        start = offsets[places[k]]
        count = offsets[places[k] + 1] - start
        if count < 2 or starts[k] == starts[k + 1]:
            continue
        size = min(negatives, count) + 1
        for pair in range(count):
            anchor, top, mass = positives[start + pair], -np.inf, float32(0)
            partner = (pair + 1 + int(draws[start + pair] * (count - 1))) % count
            rivals[0] = positives[start + partner]
            for j in range(1, size):
                ahead = pair + j - 1
                rivals[j] = others[start + (ahead if ahead < count else ahead - count)]
            for j in range(size):
                score = splat(model, 0)
                for c in range(0, width, step):
                    score += load(model, anchor, c) * load(model, rivals[j], c)
                pulls[j] = total(score)
                top = max(top, pulls[j])
            for j in range(size):
                pulls[j] = np.exp(pulls[j] - float32(top))
                mass += pulls[j]
            for j in range(size):
                pulls[j] = float32(j == 0) - pulls[j] / mass
            for c in range(0, width, step):
                own, gain = load(model, anchor, c), splat(model, 0)
                for j in range(size):
                    gain += pulls[j] * load(model, rivals[j], c)
                    store(ascent, rivals[j], c, load(ascent, rivals[j], c) + pulls[j] * own)
                store(ascent, anchor, c, load(ascent, anchor, c) + gain)
        for at in range(starts[k], starts[k + 1]):
            item, row = items[at], stored[at]
            for c in range(0, width, step):
                prefetch(rows, stored[min(at + 8, len(stored) - 1)], c)
                store(rows, row, c, load(rows, row, c) + alpha * load(ascent, item, c))
                store(ascent, item, c, splat(model, 0))
