"""The primitives on the CPU: how the kernels' work is shared out among the cores."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.parallel import (
    balanced_bounds,
    even_bounds,
    run_ranges,
    run_tasks,
    task_count,
    threads,
)
from fedsiege.updates.backends.kernels import best, order, pairs, pulls, spectral, sums, wide
from fedsiege.updates.backends.kernels.blocks import Distances
from fedsiege.updates.backends.kernels.fixed_width import width_tag
from fedsiege.updates.backends.packing import BLOCK, Packing
from fedsiege.updates.backends.protocol import Rows, Visitor
from fedsiege.updates.buffers import aligned_empty, aligned_zeros


def group_sums(updates: Rows, weights: ndarray | None, factors: ndarray) -> Tensor:
    weights = np.empty(0) if weights is None else np.ascontiguousarray(weights, np.float64)
    return _per_group(sums.group_sums, updates, 0.25, aligned_empty, weights, factors)


def group_deviations(updates: Rows, centres: Tensor) -> Tensor:
    return _per_group(sums.group_deviations, updates, 0.25, aligned_zeros, centres.numpy())


def group_extremes(updates: Rows, sign: float) -> Tensor:
    return _per_group(sums.group_extremes, updates, 0.25, aligned_zeros, sign)


def group_windows(updates: Rows, lows: ndarray, counts: ndarray) -> Tensor:
    copies, filled = updates.copies, updates.sizes > 0
    copied = np.full(updates.groups, -1)
    copied[filled] = copies.stored[(updates.offsets[:-1] + copies.commonest)[filled]]
    return _per_group(order.group_windows, updates, 2, aligned_zeros, copied, lows, counts)


def row_products(
    values: Tensor, source: ndarray, partner: ndarray, vectors: Tensor, distance: bool
) -> ndarray:
    out = np.empty(len(source))
    bounds = even_bounds(len(source), task_count(len(source) * (values.shape[1] / 4 + 8)))
    arguments = values.numpy(), source, partner, vectors.numpy(), distance, out
    run_ranges(sums.row_products, bounds, *arguments)
    return out


def scaled_rows(values: Tensor, source: ndarray, scales: ndarray) -> Tensor:
    stored, scales = values.numpy(), np.broadcast_to(scales, len(source)).astype(np.float64)
    out = aligned_empty(len(source), stored.shape[1], dtype=stored.dtype)
    bounds = even_bounds(len(out), task_count(out.size / 2))
    run_ranges(sums.scaled_rows, bounds, stored, source, scales, out)
    return torch.from_numpy(out)


def sign_counts(values: Tensor, left: int, right: int) -> ndarray:
    out = np.empty((2, len(values)))
    bounds = even_bounds(len(values), task_count(len(values) * (right - left) / 4))
    run_ranges(sums.sign_counts, bounds, values.numpy(), left, right, out)
    return out


def client_sums(updates: Rows, weights: ndarray) -> Tensor:
    values, weights = updates.values.numpy(), np.ascontiguousarray(weights, np.float64)
    bounds = _client_parts(updates)
    parts = aligned_zeros(len(bounds) - 1, updates.population, updates.width, dtype=values.dtype)
    rows, index = updates.offsets[bounds], (updates.source, updates.clients)
    run_tasks(
        lambda k: sums.client_sums(rows[k], rows[k + 1], values, *index, weights, parts[k]),
        len(parts),
    )
    return torch.from_numpy(parts.sum(0))


def add_to_clients(updates: Rows, totals: Tensor, weights: ndarray) -> None:
    bounds = even_bounds(len(updates), task_count(len(updates) * updates.width / 2))
    rows = updates.values.numpy(), updates.source, updates.clients
    run_ranges(sums.client_sums, bounds, *rows, weights, totals.numpy())


def read_pulls(updates: Rows, decay: Tensor, places: Tensor) -> tuple[ndarray, Tensor]:
    parts, rows = _client_parts(updates), _decayed(updates, decay)
    shape, dtype = (updates.population, updates.width), rows.values.dtype
    found, sums = (
        np.empty((4, len(updates)), dtype),
        aligned_zeros(len(parts) - 1, *shape, dtype=dtype),
    )
    given = rows, places.numpy(), found
    run_tasks(lambda k: pulls.read(parts[k], parts[k + 1], *given, sums[k]), len(sums))
    return found, torch.from_numpy(sums.sum(0, out=aligned_empty(*shape, dtype=dtype)))


def pulls_along(updates: Rows, decay: Tensor, directions: Tensor, out: ndarray) -> None:
    rows = _decayed(updates, decay)
    run_ranges(pulls.project, updates.group_tasks(updates.width / 4), rows, directions.numpy(), out)


def _decayed(updates: Rows, decay: Tensor) -> pulls.Decayed:
    index = updates.source, updates.clients, updates.offsets
    return pulls.Decayed(updates.values.numpy(), *index, decay.numpy(), width_tag(updates.width))


def _client_parts(updates: Rows) -> ndarray:
    """Runs of groups that each get their own totals per client.

    The data alone decides them, so the totals add up alike on any number of cores.
    """
    rows_per_client = len(updates) // max(updates.population, 1)
    return balanced_bounds(updates.offsets, 2 * min(max(rows_per_client // 64, 1), 8))


def map_distances(updates: Rows, scales: ndarray, visit: Visitor) -> None:
    values, copies = updates.values.numpy(), updates.copies
    if updates.groups == 1:
        rows = copies.stored[: copies.distinct[0]]
        visit(Distances.of(_one_matrix(values, rows, scales), copies.slots))
        return
    packing = Packing(updates)

    def measure(first: int, last: int) -> ndarray:
        starts, distinct = packing.starts(first, last), copies.distinct[first:last]
        offsets, out = updates.offsets[first : last + 1], np.zeros(starts[-1], values.dtype)
        pairs.group_distances(values, copies.stored, offsets, distinct, scales, starts, out)
        return out

    packing.visit(range(updates.groups), measure, visit)


def upload_gram_times(updates: Rows, weights: ndarray) -> ndarray:
    values, parts = updates.values.numpy(), _client_parts(updates)
    rows = values, updates.source, updates.clients, updates.offsets
    given = rows, width_tag(updates.width), weights.astype(values.dtype)
    found = np.zeros((len(parts) - 1, updates.population))
    run_tasks(
        lambda k: spectral.upload_gram_times(parts[k], parts[k + 1], *given, found[k]), len(found)
    )
    return found.sum(0)


def upload_products(updates: Rows, members: ndarray, squares: ndarray) -> tuple[ndarray, ndarray]:
    count, sizes = len(squares), updates.sender_sizes
    cost = np.concatenate([[0], np.cumsum(sizes[sizes > 0] * np.arange(count, 0, -1))])
    tasks = balanced_bounds(cost, task_count((updates.sizes**2).sum()))
    layout = updates.values.numpy(), updates.source, updates.offsets, members
    products = np.zeros((count, count))
    run_ranges(pairs.shared_products, tasks, *layout, updates.squared_norms(), products)
    return products, squares


def mixed(updates: Rows, firsts: ndarray, weigh: Visitor) -> Tensor:
    values, stored = updates.values.numpy(), updates.copies.stored
    out = aligned_empty(firsts[-1], updates.width, dtype=values.dtype)

    def mix(block: Distances) -> None:
        weigh(block)
        if updates.groups > 1:
            layout = block.offsets, block.starts, block.values, firsts[block.first :]
            wide.mix_groups(values, stored, *layout, out)
        else:
            weights = block.values.reshape(len(out), len(out))
            bands = _bands(updates.width, out.size * len(out) / 32)
            run_ranges(wide.mix, bands, values, stored[: len(out)], weights, out)

    map_distances(updates, np.empty(0), mix)
    return torch.from_numpy(out)


def top_scores(
    users: Tensor, columns: Tensor, count: int, hidden: tuple[ndarray, ...]
) -> tuple[ndarray, ndarray]:
    scores, places = np.empty((len(users), count)), np.empty((len(users), count), np.int64)

    def rank(first: int, last: int) -> None:
        block = (users[first:last] @ columns).numpy()
        best.hide(block, first, *hidden)
        scores[first:last], places[first:last] = best.highest(block, count)

    run_ranges(rank, even_bounds(len(users), len(users) // max(BLOCK // columns.shape[1], 32)))
    return scores, places


def _one_matrix(values: ndarray, rows: ndarray, scales: ndarray) -> ndarray:
    """One group's distances, summed over bands of columns that the shape alone decides."""
    count, width = len(rows), values.shape[1]
    bands = _cut_columns(width, min(16, width // max(8 * count, 8192))).tolist()
    # Too few bands to keep the cores busy are also cut into strips of rows, which is free of
    # consequence: no sum is split.
    fours = -(-count // 4)
    cost = np.concatenate([[0], np.cumsum(np.arange(fours, 0, -1))])
    strips = task_count(count * count * width / 32) // (len(bands) - 1) if count > 64 else 1
    cuts = (4 * balanced_bounds(cost, strips)).tolist()
    parts = np.zeros((len(bands) - 1, 4 * fours, 4 * fours), values.dtype)

    def add(task: int) -> None:
        strip, band = divmod(task, len(parts))
        columns, lines = bands[band : band + 2], cuts[strip : strip + 2]
        wide.add_upper_distances(values, rows, scales, *columns, *lines, parts[band])

    run_tasks(add, len(parts) * (len(cuts) - 1))
    square = np.empty((count, count), values.dtype)
    wide.join_upper(parts, square)
    if len(scales):
        pairs.halve_to_cosine(square, rows, scales)
    return square


def _bands(width: int, work: float) -> ndarray:
    """More bands than cores even out the load, but short runs of a row are slow to fetch."""
    return _cut_columns(width, min(task_count(work), max(threads(), width // 8192)))


def _cut_columns(width: int, tasks: int) -> ndarray:
    """Cuts fall on multiples of the widest step that any kernel takes."""
    if tasks <= 1:
        return np.array([0, width])
    return np.minimum(even_bounds(-(-width // 64), tasks) * 64, width)


def _per_group(
    kernel: Callable[..., None],
    updates: Rows,
    cost: float,
    allocate: Callable[..., ndarray],
    *arguments: Any,
) -> Tensor:
    """Run a kernel that makes a vector per group, cut by groups or, for one group, by columns."""
    values, width = updates.values.numpy(), updates.width
    out = allocate(updates.groups, width, dtype=values.dtype)
    arguments = (values, updates.source, updates.offsets, *arguments, out)
    if updates.groups == 1:
        bands = _bands(width, len(updates) * width * cost)
        run_ranges(lambda a, b: kernel(0, 1, a, b, *arguments), bands)
    else:
        tasks = updates.group_tasks(width * cost)
        run_ranges(lambda a, b: kernel(a, b, 0, width, *arguments), tasks)
    return torch.from_numpy(out)
