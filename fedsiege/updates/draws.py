"""Draws of items for attackers."""

import numpy as np
from numpy import ndarray

from fedsiege.updates.backends.kernels import draws, index

# Attackers times items, past which each draws only its own items, and draws again on a repeat.
_LONGEST_RACE = 10**8


def draw_items(odds: ndarray, attackers: int, count: int, rng: np.random.Generator) -> ndarray:
    """Distinct items for each attacker, drawn in proportion to `odds`; fewer if they run out."""
    chosen = np.empty((attackers, min(count, int(np.count_nonzero(odds)))), np.int32)
    if attackers * len(odds) > _LONGEST_RACE and chosen.size:
        # Once the likeliest items are taken, this share of further draws still finds a new one.
        left = 1 - np.sort(odds)[::-1][: chosen.shape[1]].sum() / odds.sum()
        if chosen.shape[1] < left * len(odds):
            draws.draw_distinct(np.cumsum(odds) / odds.sum(), draws.draw_key(rng), chosen)
            return chosen
    for line in chosen if chosen.size else ():
        # The first arrivals of a race at these rates are a draw without replacement.
        with np.errstate(divide="ignore"):
            arrivals = rng.exponential(size=len(odds)) / odds
        line[:] = np.argpartition(arrivals, len(line) - 1)[: len(line)]
    return chosen


def in_item_order(
    drawn: ndarray, lines: ndarray, senders: ndarray, items: int
) -> tuple[ndarray, ndarray, ndarray]:
    """The source, clients and offsets with which `senders[k]` sends to items `drawn[lines[k]]`."""
    return index.by_group(drawn, lines, senders, items)
