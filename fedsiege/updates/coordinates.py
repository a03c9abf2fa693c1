"""Primitives on the signs and magnitudes of single coordinates."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.parallel import even_bounds, run_ranges, task_count
from fedsiege.updates.backends import on_numba
from fedsiege.updates.backends.batches import batches, beside, pieces
from fedsiege.updates.backends.choice import backend_of
from fedsiege.updates.backends.kernels import coordinates
from fedsiege.updates.backends.kernels.contrast import by_client
from fedsiege.updates.buffers import aligned_empty
from fedsiege.updates.members import Members, ratio
from fedsiege.updates.rows import Updates, offsets_of
from fedsiege.updates.uploads import Uploads

# The columns in one task's share of a long row, and the numbers that are ranked at once.
_BAND, _RANKED = 8192, 1 << 17


def sign_sums(updates: Updates) -> Tensor:
    """Per group and coordinate, how many more rows are positive than negative."""
    out = updates.zeros(updates.groups)
    if _compiled(updates.values):
        _over_cells(coordinates.sign_sums, updates, len(updates), out.numpy())
        return out
    for batch in batches(updates.source, updates.offsets, updates.sizes, updates.width):
        for at, band in batch.bands(updates.values, fill=0):
            out[beside(out, batch.groups), at] = band.sign().sum(1)
    return out


def manhattan_sums(members: Members) -> ndarray:
    """Each member's total Manhattan distance from the others of its group."""
    updates = rows_of(members)
    within = _manhattan_sums(updates)
    if members is updates:
        return within
    # Whoever sent no row for an item is as far from each of its rows as that row is long.
    lengths = _per_row(updates, lambda rows, _: rows.abs_().sum(1).double())
    lengths = np.minimum(lengths, coordinates.FARTHEST)
    absent, of_item = updates.spread(len(members) - updates.sizes), updates.totals(lengths)
    return of_item.sum() + members.over_rows(within + absent * lengths - updates.spread(of_item))


def magnitude_cuts(members: Members, ranks: ndarray, spans: Sequence[slice]) -> ndarray:
    """Each member's magnitude of that rank, where 1 is the largest, or 0 if it has fewer.

    It reads these columns of the member's rows. Members that are single rows have one rank.
    """
    updates = rows_of(members)
    values, out = updates.values, updates.values.new_zeros(len(members))
    if members is updates:
        step = max(_RANKED // updates.width, 1)
        short_runs = [slice(at, at + step) for at in range(0, len(out), step)]
        runs = short_runs if _compiled(values) else list(pieces(len(out), updates.width))
        jobs = [(run, updates.source[run]) for run in runs]
    else:
        starts = offsets_of(members.row_counts())
        senders = members.of_rows(np.arange(len(members), dtype=np.int32))
        _, stored = by_client(updates.offsets, senders, updates.source, starts)
        edges = enumerate(pairwise(starts.tolist()))
        jobs = [(slice(at, at + 1), stored[first:last]) for at, (first, last) in edges]
    # Asking a tensor for its array takes longer than ranking a short upload does.
    find = (
        partial(_cuts_in_numpy, values.numpy(), spans, out.numpy())
        if _compiled(values)
        else partial(_cuts_in_torch, values, spans, out)
    )

    def fill(first: int, last: int) -> None:
        for run, rows in jobs[first:last]:
            find(run, rows, int(ranks[run.start]))

    # Threads would only queue on a device, or behind each other for many short uploads.
    tasks = task_count(values.numel()) if _compiled(values) and members is updates else 1
    run_ranges(fill, even_bounds(len(jobs), tasks))
    return out.cpu().numpy()


def pruned(updates: Updates, span: slice, cuts: ndarray) -> Updates:
    """These columns of the rows, with zero wherever a magnitude is not above its row's cut."""
    window = updates.values[:, span]
    if not _compiled(window):
        rows = window[beside(window, updates.source)]
        return updates.with_rows(rows.masked_fill_(rows.abs() <= updates.tensor(cuts)[:, None], 0))
    out = aligned_empty(len(updates), window.shape[1], dtype=window.numpy().dtype)
    bounds = even_bounds(len(out), task_count(out.size / 2))
    run_ranges(coordinates.pruned, bounds, window.numpy(), updates.source, cuts, out)
    return updates.with_rows(torch.from_numpy(out))


def sign_agreement(members: Members, signs: Tensor, cuts: ndarray) -> ndarray:
    """Of each member's coordinates that reach its cut, the share whose sign is that in `signs`."""
    updates, cuts = rows_of(members), members.of_rows(cuts)

    def count(rows: Tensor, some: slice) -> Tensor:
        large = rows.abs() >= updates.tensor(cuts[some])[:, None]
        same = rows.sign() == signs.sign()[beside(rows, updates.group_of[some])]
        return torch.stack([large.sum(1), (large & same).sum(1)]).double()

    if _compiled(signs):
        counts = np.empty((2, len(updates)))
        bounds = even_bounds(len(updates), task_count(len(updates) * updates.width))
        rows = updates.values.numpy(), updates.source, updates.group_of
        run_ranges(coordinates.agreement, bounds, *rows, cuts, signs.numpy(), counts)
    else:
        counts = _per_row(updates, count)
    return ratio(members.over_rows(counts[1]), members.over_rows(counts[0]))


def rows_of(members: Members) -> Updates:
    """The rows of which the members consist."""
    updates = members.updates if isinstance(members, Uploads) else members
    assert isinstance(updates, Updates)
    return updates


def _compiled(values: Tensor) -> bool:
    return backend_of(values) is on_numba


def _bands(width: int) -> ndarray:
    return np.append(np.arange(0, width, _BAND), width)


def _over_cells(kernel: Callable[..., None], updates: Updates, passes: float, out: ndarray) -> None:
    """Share out the cells, each a band of one group's columns, for this many passes over a row."""
    bands, rows = _bands(updates.width), (updates.values.numpy(), updates.source, updates.offsets)
    tasks = even_bounds(updates.groups * (len(bands) - 1), task_count(passes * updates.width / 4))
    run_ranges(kernel, tasks, bands, *rows, out)


def _per_row(updates: Updates, measure: Callable[[Tensor, slice], Tensor]) -> ndarray:
    """`measure(a copy of some rows, their places)` of all rows, joined along the last axis."""
    values, runs = updates.values, pieces(len(updates), updates.width)
    parts = [measure(values[beside(values, updates.source[some])], some) for some in runs]
    return torch.cat(parts, -1).cpu().numpy()


def _manhattan_sums(updates: Updates) -> ndarray:
    if _compiled(updates.values):
        parts = np.zeros((len(_bands(updates.width)) - 1, len(updates)))
        _over_cells(coordinates.manhattan_sums, updates, (updates.sizes**2).sum(), parts)
        return parts.sum(0)
    out = np.zeros(len(updates))
    for batch in batches(updates.source, updates.offsets, updates.sizes, updates.width, pairs=True):
        places, padding = np.arange(batch.rows.shape[1]), batch.padding(updates.values)
        real = places < batch.sizes[:, None]
        rows = (updates.offsets[batch.groups, None] + places)[real]
        for _, band in batch.bands(updates.values):
            distances = torch.cdist(band, band, p=1).clamp_(max=coordinates.FARTHEST)
            sums = distances.masked_fill_(padding[:, None], 0).sum(2, dtype=torch.float64)
            out[rows] += sums.cpu().numpy()[real]
    return out


def _cuts_in_numpy(
    values: ndarray, spans: Sequence[slice], out: ndarray, run: slice, rows: ndarray, rank: int
) -> None:
    """NumPy selects with vector instructions, many times faster than torch does on a CPU."""
    # Whole rows are taken several times faster than they are indexed.
    whole = [span.indices(values.shape[1]) for span in spans] == [(0, values.shape[1], 1)]
    parts = [values.take(rows, 0)] if whole else [values[rows, span] for span in spans]
    lines = (np.hstack(parts) if len(parts) > 1 else parts[0]).reshape(len(out[run]), -1)
    if (place := lines.shape[1] - rank) >= 0:
        np.abs(lines, out=lines).partition(place)
        out[run] = lines[:, place]


def _cuts_in_torch(
    values: Tensor, spans: Sequence[slice], out: Tensor, run: slice, rows: ndarray, rank: int
) -> None:
    index = beside(values, rows)
    lines = torch.cat([values[index, span] for span in spans], 1).view(len(out[run]), -1)
    if rank <= lines.shape[1]:
        out[run] = lines.abs_().topk(rank, sorted=False).values.amin(1)
