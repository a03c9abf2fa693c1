"""What users train on in a round, and where the rows that they send will lie."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint32, uint64

from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.draws import random_below


class Pairs(NamedTuple):
    """User u's positives are `offsets[u]:offsets[u + 1]`, and each has `each` negatives in a row.

    A negative of -1 means that none can be made.
    """

    offsets: ndarray
    positives: ndarray
    negatives: ndarray
    each: int = 1


@kernel
def list_touched(user: int, pairs: Pairs, owner: ndarray, touched: ndarray) -> np.int64:
    """Write the user's distinct items to `touched`, and count them."""
    start, stop = uint64(pairs.offsets[user]), uint64(pairs.offsets[user + 1])
    count = uint64(0)
    if start < stop and pairs.negatives[start * uint64(pairs.each)] >= 0:
        for side, each in ((pairs.positives, uint64(1)), (pairs.negatives, uint64(pairs.each))):
            for pair in range(start * each, stop * each):
                item = uint32(side[pair])
                touched[count] = item
                count += uint64(owner[item] != user)
                owner[item] = user
    return np.int64(count)


@kernel
def count_rows(users: ndarray, pairs: Pairs, per_item: ndarray, per_user: ndarray) -> None:
    """Count the rows that these users will send."""
    owner, touched = np.full(len(per_item), -1, np.int32), np.empty(len(per_item) + 1, uint32)
    for user in users:
        per_user[user] = list_touched(np.int64(user), pairs, owner, touched)
        for item in touched[: per_user[user]]:
            per_item[item] += 1


@kernel
def place_rows(counts: ndarray) -> tuple[ndarray, ndarray]:
    """Where each item's rows start, and where each part's rows for it do."""
    offsets, cursors = np.zeros(counts.shape[1] + 1, np.int64), np.empty_like(counts)
    for item in range(counts.shape[1]):
        at = offsets[item]
        for part in range(len(counts)):
            cursors[part, item] = at
            at += counts[part, item]
        offsets[item + 1] = at
    return offsets, cursors


class Local(NamedTuple):
    """The round's users in their own terms: each numbers the items that it touches from 0.

    The k-th user's items are `starts[k]:starts[k + 1]`. A user who cannot train has none.
    """

    starts: ndarray
    items: ndarray
    places: ndarray
    """Where the row for each of `items` goes."""
    positives: ndarray
    negatives: ndarray
    """Laid out as in `Pairs`, and renumbered."""


@kernel
def localise(
    first: int,
    users: ndarray,
    pairs: Pairs,
    ids: ndarray,
    cursor: ndarray,
    senders: ndarray,
    out: Local,
) -> None:
    """Fill in `out` for users who are the round's `first` and those after."""
    owner, touched = np.full(len(cursor), -1, np.int32), np.empty(len(cursor) + 1, uint32)
    slots = np.empty(len(cursor), np.int32)
    for k, user in enumerate(users):
        count, at = list_touched(np.int64(user), pairs, owner, touched), out.starts[first + k]
        for slot in range(count):
            item = touched[slot]
            slots[item], out.items[at + slot], out.places[at + slot] = slot, item, cursor[item]
            senders[cursor[item]] = ids[user]
            cursor[item] += 1
        start, stop = pairs.offsets[user], pairs.offsets[user + 1]
        for pair in range(start, stop if count else start):
            out.positives[pair] = slots[uint32(pairs.positives[pair])]
        for pair in range(start * pairs.each, stop * pairs.each if count else 0):
            out.negatives[pair] = slots[uint32(pairs.negatives[pair])]


@kernel
def largest_needs(first: int, users: ndarray, pairs: Pairs, local: Local) -> tuple[int, int]:
    """The most rows, and the most positives, of any of these users: a trainer's scratch space."""
    most_rows = most_pairs = 0
    for k, user in enumerate(users):
        most_rows = max(most_rows, local.starts[first + k + 1] - local.starts[first + k])
        most_pairs = max(most_pairs, pairs.offsets[user + 1] - pairs.offsets[user])
    return most_rows, most_pairs


@kernel
def shuffle(users: ndarray, pairs: Pairs, key: uint64) -> None:
    """Reorder each user's positives in place. Their negatives go with them."""
    for user in users:
        start = pairs.offsets[user]
        for last in range(pairs.offsets[user + 1] - start - 1, 0, -1):
            a, b = start + last, start + np.int64(random_below(key, user, last, last + 1))
            pairs.positives[a], pairs.positives[b] = pairs.positives[b], pairs.positives[a]
            for k in range(pairs.each):
                i, j = a * pairs.each + k, b * pairs.each + k
                pairs.negatives[i], pairs.negatives[j] = pairs.negatives[j], pairs.negatives[i]


@kernel
def copy_spans(users: ndarray, offsets: ndarray, numbers: ndarray, out: ndarray) -> None:
    """Copy only these users' entries."""
    for user in users:
        for pair in range(uint64(offsets[user]), uint64(offsets[user + 1])):
            out[pair] = numbers[pair]
