"""Passes over a round's pulls: its rows with weight decay taken out."""

from typing import NamedTuple

from numpy import float32, ndarray, uint32, uint64

from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.fixed_width import with_width
from fedsiege.updates.backends.kernels.simd import lanes, load, prefetch, splat, store, total

# Numbers to fetch ahead. Past a row's end lie, as a rule, the next rows.
_AHEAD = 1024
TINY = 1e-30
"""A pull with no greater squared length has no direction."""


class Decayed(NamedTuple):
    """Rows from which weight decay is yet to be taken out."""

    values: ndarray
    source: ndarray
    clients: ndarray
    offsets: ndarray
    decay: ndarray
    """Per item, what an honest client subtracts from its row."""
    tag: ndarray


@kernel
def read(
    first: int, last: int, rows: Decayed, places: ndarray, found: ndarray, tastes: ndarray
) -> None:
    """Each pull's squared length and its lift go in the two lines of `found`."""
    values, decay = with_width(rows.values, rows.tag), with_width(rows.decay, rows.tag)
    places, tastes = with_width(places, rows.tag), with_width(tastes, rows.tag)
    width, step = values.shape[1], lanes(values)
    for item in range(first, last):
        for row in range(uint64(rows.offsets[item]), uint64(rows.offsets[item + 1])):
            stored, client = rows.source[row], rows.clients[row]
            squares = products = splat(values, 0)
            for c in range(0, width, step):
                prefetch(values, stored, c + _AHEAD)
                pull = load(values, stored, c) + load(decay, item, c)
                squares += pull * pull
                products += pull * load(places, item, c)
            square, lift = total(squares), total(products)
            found[0, row], found[1, row] = square, lift
            share = lift / square if square > TINY else float32(0)
            for c in range(0, width, step):
                pull = load(values, stored, c) + load(decay, item, c)
                store(tastes, client, c, load(tastes, client, c) + share * pull)


@kernel
def project(first: int, last: int, rows: Decayed, tastes: ndarray, out: ndarray) -> None:
    values, decay = with_width(rows.values, rows.tag), with_width(rows.decay, rows.tag)
    tastes = with_width(tastes, rows.tag)
    for item in range(first, last):
        for row in range(uint64(rows.offsets[item]), uint64(rows.offsets[item + 1])):
            stored, client, products = rows.source[row], rows.clients[row], splat(values, 0)
            for c in range(0, values.shape[1], lanes(values)):
                prefetch(values, stored, c + _AHEAD)
                pull = load(values, stored, c) + load(decay, item, c)
                products += pull * load(tastes, client, c)
            out[row] = total(products)


@kernel
def tally(
    offsets: ndarray,
    clients: ndarray,
    per_row: ndarray,
    prices: ndarray,
    least: float,
    out: ndarray,
) -> None:
    """Add to each client's line of `out` what each of its rows counts for.

    `per_row` has lines of lengths, lifts and lengths off the taste. The line of `out` has five
    plain totals, and then one for each of `prices[item, whether the row lifts]`.
    """
    for item in range(len(offsets) - 1):
        for row in range(uint64(offsets[item]), uint64(offsets[item + 1])):
            client, length, lift = uint32(clients[row]), per_row[0, row], per_row[1, row]
            lifts = uint64(lift > 0)
            out[client, 0] += 1
            out[client, 1] += length
            out[client, 2] += per_row[2, row]
            out[client, 3] += lifts
            out[client, 4] += lift * lifts
            for k in range(prices.shape[2]):
                out[client, 5 + k] += max(length, least) * prices[item, lifts, k]


@kernel
def weigh(
    first: int,
    last: int,
    senders: tuple[ndarray, ndarray],
    lifts: ndarray,
    weights: ndarray,
    bands: ndarray,
    per_row: ndarray,
    out: ndarray,
) -> None:
    """Each row's weight, and per item the weighted totals of rows, lifting rows and their lift."""
    offsets, clients = senders
    for item in range(first, last):
        band, rows, backers, lift = uint64(bands[item]), 0.0, 0.0, 0.0
        for row in range(uint64(offsets[item]), uint64(offsets[item + 1])):
            weight = per_row[row] = weights[uint32(clients[row]), band]
            if weight > 0:
                rows += weight
                backers += weight * (lifts[row] > 0)
                lift += weight * max(lifts[row], 0)
        out[0, item], out[1, item], out[2, item] = rows, backers, lift


@kernel
def scale_lifting(
    items: ndarray, offsets: ndarray, lifts: ndarray, shares: ndarray, per_row: ndarray
) -> None:
    for item in items:
        for row in range(offsets[item], offsets[item + 1]):
            if lifts[row] > 0:
                per_row[row] *= shares[item]
