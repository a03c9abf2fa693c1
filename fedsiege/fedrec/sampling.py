"""Uniform draws of items that a user has not interacted with."""

import numpy as np
from numpy import ndarray, uint64

from fedsiege.fedrec.pairs import Pairs
from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.draws import random_below


@kernel
def draw_negatives(
    users: ndarray, pairs: Pairs, leaked: tuple[ndarray, ndarray], items: int, key: uint64
) -> None:
    """Fill in these users' negatives, with replacement; -1 for a user who has every item.

    `leaked` are the offsets, if any, and the items of a second history that the draws avoid.
    """
    owner, out, (leaked_offsets, leaked_items) = (
        np.full(items, -1, np.int32),
        pairs.negatives,
        leaked,
    )
    for user in users:
        first, last, free = pairs.offsets[user], pairs.offsets[user + 1], items
        for pair in range(uint64(first), uint64(last)):
            free -= owner[np.uint32(pairs.positives[pair])] != user
            owner[np.uint32(pairs.positives[pair])] = user
        if len(leaked_offsets):
            for item in leaked_items[leaked_offsets[user] : leaked_offsets[user + 1]]:
                free -= owner[item] != user
                owner[item] = user
        start, stop = uint64(first * pairs.each), uint64(last * pairs.each)
        if 8 * free < items:
            # Rejection would take too many tries, so list the candidates.
            candidates = np.empty(free + 1, np.int32)
            candidates[0], found = -1, 0
            for item in range(items):
                if owner[item] != user:
                    candidates[found] = item
                    found += 1
            for pair in range(start, stop):
                out[pair] = candidates[random_below(key, user, np.int64(pair - start), free)]
            continue
        filled, draw = start, np.int64(0)
        while filled < stop:
            drawn = random_below(key, user, draw, items)
            out[filled] = drawn
            filled += uint64(owner[drawn] != user)
            draw += 1


@kernel
def draw_rivals(
    first: int,
    last: int,
    offsets: ndarray,
    train: ndarray,
    test_offsets: ndarray,
    test: ndarray,
    streams: ndarray,
    items: int,
    key: uint64,
    out: ndarray,
) -> None:
    """Fill each user's line with distinct items outside their history, or all there are.

    `streams` are the users' places in the whole data, so that a sample of them draws the same.
    """
    owner = np.full(items, -1, np.int32)
    for user in range(first, last):
        held = test[test_offsets[user] : test_offsets[user + 1]]
        if not len(held):
            continue
        for pair in range(offsets[user], offsets[user + 1]):
            owner[train[pair]] = user
        for item in held:
            owner[item] = user
        wanted = min(out.shape[1], items - len(held) - (offsets[user + 1] - offsets[user]))
        found, draw = 0, np.int64(0)
        while found < wanted:
            item = random_below(key, streams[user], draw, items)
            draw += 1
            if owner[item] != user:
                owner[item], out[user, found] = user, item
                found += 1
