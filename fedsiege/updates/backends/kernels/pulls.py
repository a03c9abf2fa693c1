"""Passes over a round's pulls: its rows with weight decay taken out."""

from typing import NamedTuple

from numpy import float32, ndarray, sqrt, uint32, uint64

from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.fixed_width import with_width
from fedsiege.updates.backends.kernels.simd import lanes, load, prefetch, splat, store, total

# Numbers to fetch ahead. Past a row's end lie, as a rule, the next rows.
_AHEAD = 1024
TINY = 1e-30
"""A pull with no greater squared length has no direction."""


class Allowances(NamedTuple):
    """How hard each client may pull each item. It gains one allowance in each turn."""

    charges: ndarray
    """The allowances that a unit of sink, of lift and of length costs. A pull pays the most."""
    most_saved: float
    ids: ndarray
    """Each sender's column in `spent`."""
    turns: ndarray
    """Per sender, this one included."""
    spent: ndarray
    """Slots x clients: the turn up to which all is used. Item j has slot j modulo their number."""


class Tariff(NamedTuple):
    """What a unit of a pull's length costs."""

    prices: ndarray
    """Items x (sinking, lifting)."""
    bands: ndarray
    """Each item's band, from 1, or 0 for none."""
    band_prices: ndarray
    """Of sinking and of lifting an item that is in one."""
    least: float
    """No pull counts as shorter."""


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
def take_roots(squares: ndarray, along: ndarray, across: ndarray) -> None:
    """Turn squared lengths into lengths, and find the part of each that is not `along`."""
    for row in range(len(squares)):
        across[row] = sqrt(abs(squares[row] - along[row] * along[row]))
    for row in range(len(squares)):
        squares[row] = sqrt(squares[row])


@kernel
def tally(
    first: int,
    last: int,
    offsets: ndarray,
    clients: ndarray,
    per_row: ndarray,
    tariff: Tariff,
    out: ndarray,
) -> None:
    """Add to each client's line of `out` what each of its rows counts for.

    `per_row` is as in `Pulls`. The totals are those of `Tally`, in its order.
    """
    prices, bands, band_prices, least = tariff
    for item in range(first, last):
        band = uint64(bands[item])
        for row in range(uint64(offsets[item]), uint64(offsets[item + 1])):
            client, length, lift = uint32(clients[row]), per_row[0, row], per_row[1, row]
            lifts = uint64(lift > 0)
            out[client, 0] += 1
            out[client, 1] += length
            out[client, 2] += per_row[2, row]
            out[client, 3] += lifts
            out[client, 4] += lift * lifts
            out[client, uint64(5) + uint64(per_row[3, row] > 0)] += abs(per_row[3, row])
            out[client, 7] += max(length, least) * prices[item, lifts]
            if band:
                out[client, uint64(7) + band] += max(length, least) * band_prices[lifts]


@kernel
def weigh(
    first: int,
    last: int,
    senders: tuple[ndarray, ndarray],
    per_row: ndarray,
    weights: ndarray,
    items: tuple[ndarray, ndarray],
    allowances: Allowances,
    out: tuple[ndarray, ndarray],
    sides: ndarray,
) -> None:
    """For the items of these slots: each row's factor, and each item's total of weights.

    `sides[client]` gains what the factors leave of its pulls against its taste, and along it.
    """
    (offsets, clients), (bands, surcharges), (factors, rows) = senders, items, out
    spent, charges = allowances.spent, allowances.charges
    for slot in range(first, last):
        # The next slot's accounts are fetched in order, a cache line for each row of this one.
        ahead = 0
        for item in range(slot, len(rows), len(spent)):
            weighed, in_band = 0.0, weights[bands[item]]
            per_sink, per_lift = charges[0], charges[1] * surcharges[item]
            for row in range(uint64(offsets[item]), uint64(offsets[item + 1])):
                client = uint32(clients[row])
                prefetch(spent, slot + 1, ahead)
                ahead = min(ahead + 16, spent.shape[1])
                factor = in_band[client]
                if factor > 0:
                    weighed += factor
                    column, turn = uint64(allowances.ids[client]), allowances.turns[client]
                    used = max(spent[slot, column], turn - allowances.most_saved)
                    lift = per_row[1, row]
                    by_lift = max(-lift * per_sink, lift * per_lift)
                    wanted = factor * max(by_lift, per_row[0, row] * charges[2])
                    if used + wanted > turn:
                        factor *= (turn - used) / wanted
                    spent[slot, column] = min(used + wanted, turn)
                    along = per_row[3, row]
                    sides[client, uint64(along > 0)] += factor * abs(along)
                factors[row] = factor
            rows[item] = weighed


@kernel
def scale_sides(
    first: int,
    last: int,
    senders: tuple[ndarray, ndarray],
    along: ndarray,
    scales: ndarray,
    factors: ndarray,
    out: tuple[ndarray, ndarray],
) -> None:
    """Scale each factor by `scales[client, whether its row is along the taste]`, and total them."""
    (offsets, clients), (scaled, totals) = senders, out
    for item in range(first, last):
        kept = 0.0
        for row in range(uint64(offsets[item]), uint64(offsets[item + 1])):
            scaled[row] = factors[row] * scales[uint32(clients[row]), uint64(along[row] > 0)]
            kept += scaled[row]
        totals[item] = kept
