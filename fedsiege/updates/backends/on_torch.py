"""The primitives in plain torch, for any device and any number of groups.

No sum is atomic, so a GPU gives the same answer every time.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import embedding_bag

from fedsiege.updates.backends import torch_pairs
from fedsiege.updates.backends.batches import Batch, batches, beside, pieces, tiles
from fedsiege.updates.backends.kernels import best, pulls
from fedsiege.updates.backends.protocol import Rows

map_distances = torch_pairs.map_distances
mixed = torch_pairs.mixed
upload_products = torch_pairs.upload_products


def group_sums(updates: Rows, weights: ndarray | None, factors: ndarray) -> Tensor:
    values = updates.values
    weights = np.ones(len(updates)) if weights is None else weights
    used = np.flatnonzero(weights)
    groups, rows = updates.group_of[used], updates.source[used]
    shares = weights[used] * factors[groups]
    if updates.groups == 1 and np.bincount(rows, minlength=len(values)).all():
        return beside(values, np.bincount(rows, shares), values.dtype)[None] @ values
    # Unlike a product, this never reads a row without weight, which may hold NaN.
    starts = beside(values, groups.searchsorted(np.arange(updates.groups)))
    each = beside(values, shares, values.dtype)
    return embedding_bag(beside(values, rows), values, starts, mode="sum", per_sample_weights=each)


def upload_gram_times(updates: Rows, weights: ndarray) -> ndarray:
    sums = group_sums(updates, weights[updates.clients], np.ones(updates.groups))
    products = row_products(updates.values, updates.source, updates.group_of, sums, distance=False)
    return np.bincount(updates.clients, products, updates.population)


def group_deviations(updates: Rows, centres: Tensor) -> Tensor:
    out = updates.values.new_zeros(updates.groups, updates.width)
    for batch, groups in _batches(updates, updates.sizes):
        for at, band in batch.bands(updates.values):
            gaps = band - centres[groups, at][:, None]
            if batch.padded:
                gaps.masked_fill_(batch.padding(gaps)[..., None], 0)
            out[groups, at] = vector_norm(gaps, dim=1) ** 2
    return out


def group_extremes(updates: Rows, sign: float) -> Tensor:
    out = updates.values.new_zeros(updates.groups, updates.width)
    for batch, groups in _batches(updates, updates.sizes):
        for at, band in batch.bands(updates.values):
            out[groups, at] = band.amax(1) if sign > 0 else band.amin(1)
    return out


def group_windows(updates: Rows, lows: ndarray, counts: ndarray) -> Tensor:
    out = updates.values.new_zeros(updates.groups, updates.width)
    for batch, groups in _batches(updates, updates.sizes * (counts > 0)):
        own_lows, own_counts = lows[batch.groups], counts[batch.groups]
        low, count, most = _each(out, own_lows), _each(out, own_counts), int(own_counts.max())
        # NaN sorts last.
        for at, band in batch.bands(updates.values, fill=np.nan):
            ranked = band.mT.contiguous().sort().values
            first = (
                low if own_lows[0] >= 0 else _start_around_median(ranked, batch.sizes, own_counts)
            )
            window = _ranks_from(ranked, first, most) / count
            if isinstance(count, Tensor):
                window.masked_fill_(torch.arange(most, device=out.device) >= count, 0)
            out[groups, at] = window.sum(2)
    return out


def row_products(
    values: Tensor, source: ndarray, partner: ndarray, vectors: Tensor, distance: bool
) -> ndarray:
    out = _row_products(values, source, partner, vectors, distance, values.dtype)
    # float32 may have overflowed or underflowed on a hostile row.
    unsure = ~((np.abs(out) > 1e-30) & np.isfinite(out))
    if unsure.any():
        theirs = partner[unsure] if len(partner) else partner
        out[unsure] = _row_products(
            values, source[unsure], theirs, vectors, distance, torch.float64
        )
    return out


def scaled_rows(values: Tensor, source: ndarray, scales: ndarray) -> Tensor:
    scales = np.broadcast_to(scales, len(source))
    factors = beside(values, scales, torch.float64)[:, None]
    out = values.new_empty(len(source), values.shape[1])
    for some, at, tile in tiles(values, source):
        torch.mul(tile, factors[some], out=out[some, at])
    return out if scales.all() else out.masked_fill_(factors == 0, 0)


def sign_counts(values: Tensor, left: int, right: int) -> ndarray:
    counts = values.new_zeros(2, len(values), dtype=torch.int64)
    for some, _, tile in tiles(values[:, left:right], np.arange(len(values))):
        counts[:, some] += torch.stack([(tile > 0).sum(1), (tile < 0).sum(1)])
    return counts.double().cpu().numpy()


def client_sums(updates: Rows, weights: ndarray) -> Tensor:
    values, used = updates.values, np.flatnonzero(weights)
    rows, clients = (beside(values, index[used]) for index in (updates.source, updates.clients))
    shares = beside(values, weights[used], values.dtype)
    return _sums_by(clients, updates.population, values, rows, shares)


def add_to_clients(updates: Rows, totals: Tensor, weights: ndarray) -> None:
    clients = beside(totals, updates.clients)
    factors = beside(totals, weights, totals.dtype)[:, None]
    for some, at, tile in tiles(updates.values, updates.source):
        # `index_add_` is atomic on a GPU, and so flushes the smallest numbers to zero.
        totals[clients[some], at] += tile * factors[some]


def read_pulls(updates: Rows, decay: Tensor, places: Tensor) -> tuple[ndarray, Tensor]:
    found = decay.new_zeros(4, len(updates))
    sums = decay.new_zeros(updates.population, updates.width)
    for some, clients, groups, parts in _without_decay(updates, decay):
        squares, lifts = parts.square().sum(1), (parts * places[groups]).sum(1)
        found[0, some], found[1, some] = squares, lifts
        shares = (lifts / squares).where(squares > pulls.TINY, 0)
        sums += _sums_by(clients, len(sums), parts * shares[:, None])
    return found.cpu().numpy(), sums


def pulls_along(updates: Rows, decay: Tensor, directions: Tensor, out: ndarray) -> None:
    products = decay.new_empty(len(updates))
    for some, clients, _, parts in _without_decay(updates, decay):
        products[some] = (parts * directions[clients]).sum(1)
    out[:] = products.cpu().numpy()


def top_scores(
    users: Tensor, columns: Tensor, count: int, hidden: tuple[ndarray, ...]
) -> tuple[ndarray, ndarray]:
    scores, places = np.empty((len(users), count)), np.empty((len(users), count), np.int64)
    for some in pieces(len(users), 4 * columns.shape[1]):
        block = (users[some] @ columns).nan_to_num_(-np.inf, np.inf, -np.inf)
        best.hide(block, some.start, *hidden)
        # Unlike `topk`, this gives a tie to the lower column.
        ranked = block.sort(descending=True, stable=True)
        scores[some], places[some] = (part[:, :count].cpu().numpy() for part in ranked)
    return scores, np.where(scores > -np.inf, places, -1)


def _batches(updates: Rows, sizes: ndarray) -> Iterator[tuple[Batch, Tensor | slice]]:
    """The groups whose size is not given as 0, and an index of their lines in a result."""
    for batch in batches(updates.source, updates.offsets, sizes, updates.width):
        yield batch, slice(None) if updates.groups == 1 else beside(updates.values, batch.groups)


def _each(like: Tensor, numbers: ndarray) -> Tensor | int:
    """A number per group of a batch, to broadcast. Where all are equal, that number."""
    return (
        int(numbers[0]) if (numbers == numbers[0]).all() else beside(like, numbers)[:, None, None]
    )


def _ranks_from(ranked: Tensor, first: Tensor | int, count: int) -> Tensor:
    """`count` values of each sorted line from rank `first`. A rank past its end gives the last."""
    if isinstance(first, int):
        return ranked[..., first : first + count]
    ranks = (first + torch.arange(count, device=ranked.device)).clamp_(max=ranked.shape[2] - 1)
    return ranked.gather(2, ranks.expand(*ranked.shape[:2], count))


def _start_around_median(ranked: Tensor, sizes: ndarray, counts: ndarray) -> Tensor:
    """A sorted line's `counts[g]` values nearest its median are a run of ranks. Its first."""
    below, above = (_ranks_from(ranked, _each(ranked, n // 2), 1) for n in (sizes - 1, sizes))
    median, spare = below / 2 + above / 2, sizes - counts
    most = int(spare.max())
    nearer = _ranks_from(ranked, _each(ranked, counts), most) - median < median - ranked[..., :most]
    if spare.min() < most:
        nearer &= torch.arange(most, device=ranked.device) < _each(ranked, spare)
    return nearer.sum(2, keepdim=True)


def _row_products(
    values: Tensor,
    source: ndarray,
    partner: ndarray,
    vectors: Tensor,
    distance: bool,
    dtype: torch.dtype,
) -> ndarray:
    rows, others, places = _distinct_pairs(source, partner, len(values))
    several = len(partner) and len(vectors) > 1
    sums = np.zeros(len(rows))
    for some, at, tile in tiles(values, rows):
        tile = tile.to(dtype)
        if len(partner):
            theirs = vectors[beside(values, others[some]) if several else 0, at].to(dtype)
            if not distance:
                sums[some] += ((tile * theirs).sum(1) if several else tile @ theirs).cpu().numpy()
                continue
            tile = tile - theirs
        sums[some] += np.square(vector_norm(tile, dim=1).cpu().numpy(), dtype=np.float64)
    return sums[places]


def _distinct_pairs(
    source: ndarray, partner: ndarray, stored: int
) -> tuple[ndarray, ndarray, ndarray | slice]:
    """The rows to read, their partners, and whose answer is which.

    Rows that share storage and a partner are read once, and so tie exactly.
    """
    partner_of = np.full(stored, -1)
    partner_of[source] = partner if len(partner) else 0
    if len(partner) and not np.array_equal(partner_of[source], partner):
        return source, partner, slice(None)
    used = partner_of >= 0
    return np.flatnonzero(used), partner_of[used], (used.cumsum() - 1)[source]


def _without_decay(updates: Rows, decay: Tensor) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Some rows at a time: which, their clients, their groups, and the rows plus their decay."""
    values = updates.values
    for some in pieces(len(updates), updates.width):
        index = updates.source, updates.clients, updates.group_of
        source, clients, groups = (beside(values, numbers[some]) for numbers in index)
        yield some, clients, groups, values[source] + decay[groups]


def _sums_by(
    keys: Tensor,
    count: int,
    lines: Tensor,
    rows: Tensor | None = None,
    weights: Tensor | None = None,
) -> Tensor:
    """For each key below `count`, the weighted sum of its `lines[rows]`, without copying them."""
    keys, order = keys.sort(stable=True)
    starts = torch.searchsorted(keys, torch.arange(count, device=keys.device))
    rows = order if rows is None else rows[order]
    weights = None if weights is None else weights[order]
    return embedding_bag(rows, lines, starts, mode="sum", per_sample_weights=weights)
