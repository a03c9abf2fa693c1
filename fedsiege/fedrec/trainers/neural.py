"""Neural collaborative filtering, compiled: its scores, and one full-batch step.

An item's score does not depend on its label, so each distinct item passes through the network once.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy import float32, ndarray, uint32, uint64
from torch import Tensor

from fedsiege.core.parallel import run_tasks
from fedsiege.fedrec.pairs import Local, Pairs, largest_needs
from fedsiege.fedrec.trainers.errors import to_slopes
from fedsiege.fedrec.trainers.job import Job, Schedule
from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.simd import if_less, lanes, load, prefetch, splat, store

Layers = tuple[ndarray, ndarray, ndarray, ndarray]
"""The layers' widths, where each starts in the flat weights, those, and a transposed copy."""

# Items that are scored at once, so that their hidden layers stay in the first-level cache.
_BLOCK = 64


def train(job: Job, *, hidden: tuple[int, ...], order: ndarray | None) -> None:
    """`order` has the place of each shared weight, if a user's module lays them out its own way."""
    assert job.shared is not None and job.shared_rows is not None
    table, firsts = job.table.numpy(), job.firsts
    network = _lay_out(
        job.shared if order is None else job.shared[:, order], table.shape[1], hidden
    )
    given = job.pairs, job.localised(), job.private.numpy(), table, network, job.schedule
    out = job.rows.numpy(), job.shared_rows.numpy()

    def task(k: int) -> None:
        _train(firsts[k], job.parts[k], *given, *out)
        if order is not None:
            _move_to(out[1][firsts[k] : firsts[k + 1]], order)

    run_tasks(task, len(job.parts))


def scorer(
    private: Tensor, table: Tensor, shared: Tensor, hidden: tuple[int, ...]
) -> Callable[[slice], Tensor]:
    """From a run of users to their scores for every item."""
    network, width, entry = _lay_out(shared, table.shape[1], hidden), table.shape[1], hidden[0]
    halves = shared[0, : 2 * entry * width].view(2, entry, width)
    of_users, of_items = (private @ halves[0].T).numpy(), (table @ halves[1].T).numpy()

    def scores(at: slice) -> Tensor:
        out = np.empty((at.stop - at.start, len(of_items)), float32)
        _score(of_users[at], of_items, network, out)
        return torch.from_numpy(out)

    return scores


def _lay_out(shared: Tensor, width: int, hidden: tuple[int, ...]) -> Layers:
    weights, widths = shared.numpy()[0], np.array([width, *hidden, 1])
    # The user's half of the first layer comes first, and then each layer's weight and bias.
    starts = widths[0] * widths[1] + np.r_[0, np.cumsum((widths[:-1] + 1) * widths[1:])]
    flipped = weights.copy()
    for start, inputs, outputs in zip(
        [0, *starts], [widths[0], *widths], [widths[1], *widths[1:]], strict=False
    ):
        matrix = slice(start, start + inputs * outputs)
        flipped[matrix] = weights[matrix].reshape(outputs, inputs).T.ravel()
    return widths, starts, weights, flipped


@kernel
def _move_to(rows: ndarray, places: ndarray) -> None:
    """In each row, move number i to `places[i]`."""
    moved = np.flatnonzero(places != np.arange(len(places)))
    for k in range(len(rows) if len(moved) else 0):
        row, before = rows[k], rows[k, : moved[-1] + 1].copy()
        for i in range(len(before)):
            row[uint64(places[i])] = before[i]


@kernel
def _matrix(flat: ndarray, start: int, lines: int, width: int) -> ndarray:
    return flat[start : start + lines * width].reshape((lines, width))


@kernel
def _product(left: ndarray, right: ndarray, out: ndarray) -> None:
    """out = left @ right, eight lines at a time. Past the end, the last line is done again."""
    last = len(out) - 1
    for top in range(0, len(out), 8):
        i0, i1, i2, i3 = (
            uint64(top),
            uint64(min(top + 1, last)),
            uint64(min(top + 2, last)),
            uint64(min(top + 3, last)),
        )
        i4, i5, i6, i7 = (
            uint64(min(top + 4, last)),
            uint64(min(top + 5, last)),
            uint64(min(top + 6, last)),
            uint64(min(top + 7, last)),
        )
        for c in range(0, out.shape[1], lanes(out)):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(out, 0)
            for k in range(uint64(len(right))):
                x = load(right, k, c)
                s0, s1 = s0 + left[i0, k] * x, s1 + left[i1, k] * x
                s2, s3 = s2 + left[i2, k] * x, s3 + left[i3, k] * x
                s4, s5 = s4 + left[i4, k] * x, s5 + left[i5, k] * x
                s6, s7 = s6 + left[i6, k] * x, s7 + left[i7, k] * x
            for line, sums in (
                (i0, s0),
                (i1, s1),
                (i2, s2),
                (i3, s3),
                (i4, s4),
                (i5, s5),
                (i6, s6),
                (i7, s7),
            ):
                store(out, line, c, sums)


@kernel
def _forward(
    from_item: ndarray, from_user: ndarray, network: Layers, signals: ndarray, places: ndarray
) -> None:
    """From the two halves of the first layer to every layer's signals, which start at `places`."""
    widths, starts, weights, flipped = network
    count, depth = len(from_item), len(widths) - 1
    for layer in range(depth):
        inputs, outputs = widths[layer], widths[layer + 1]
        out = _matrix(signals, places[layer + 1], count, outputs)
        if layer:
            below = _matrix(signals, places[layer], count, inputs)
            _product(below, _matrix(flipped, starts[layer], inputs, outputs), out)
        sums, biases = (
            out if layer else from_item,
            _matrix(weights, starts[layer] + inputs * outputs, 1, outputs),
        )
        for c in range(0, outputs, lanes(out)):
            bias = load(biases, 0, c) if layer else load(biases, 0, c) + load(from_user, 0, c)
            for line in range(count):
                x = load(sums, line, c) + bias
                store(out, line, c, if_less(x, 0, 0, x) if layer + 1 < depth else x)


@kernel
def _score(of_users: ndarray, of_items: ndarray, network: Layers, out: ndarray) -> None:
    widths = network[0]
    signals, places = (
        np.empty(_BLOCK * widths.sum(), float32),
        _BLOCK * (np.cumsum(widths) - widths),
    )
    for first in range(0, len(of_items), _BLOCK):
        block = of_items[first : first + _BLOCK]
        for user in range(len(of_users)):
            _forward(block, of_users[user : user + 1], network, signals, places)
            for k in range(len(block)):
                out[user, first + k] = signals[places[-1] + k]


@kernel
def _train(
    first: int,
    users: ndarray,
    pairs: Pairs,
    local: Local,
    private: ndarray,
    items: ndarray,
    network: Layers,
    schedule: Schedule,
    rows: ndarray,
    shared_rows: ndarray,
) -> None:
    widths, starts, weights, flipped = network
    depth, step, each, reg = len(widths) - 1, lanes(items), pairs.each, float32(schedule.reg)
    width, entry = widths[0], widths[1]
    most_rows, most_pairs = largest_needs(first, users, pairs, local)
    # Each layer's signals, and two layers of slopes that take turns.
    places = most_rows * (np.cumsum(widths) - widths)
    signals = np.empty(most_rows * widths.sum(), float32)
    slopes = np.empty((2, most_rows * widths.max()), float32)
    of_pairs = np.empty(most_pairs * (each + 1), float32)
    from_user, to_user = np.empty((1, entry), float32), np.empty((1, width), float32)
    for k, user in enumerate(users):
        at, count = local.starts[first + k], local.starts[first + k + 1] - local.starts[first + k]
        if not count:
            continue
        vectors, own, sent = (
            _matrix(signals, 0, count, width),
            private[user : user + 1],
            shared_rows[first + k],
        )
        for slot in range(count):
            for c in range(0, width, step):
                store(vectors, slot, c, load(items, local.items[at + slot], c))
                prefetch(rows, local.places[at + slot], c)
        _product(own, _matrix(flipped, 0, width, entry), from_user)
        from_item = _matrix(signals, places[1], count, entry)
        _product(vectors, _matrix(flipped, starts[0], width, entry), from_item)
        _forward(from_item, from_user, network, signals, places)

        start, size = pairs.offsets[user], pairs.offsets[user + 1] - pairs.offsets[user]
        scores, pulls = signals[places[depth] :], slopes[depth % 2, :count]
        positives = local.positives[start : start + size]
        negatives = local.negatives[start * each : (start + size) * each]
        for i in range(size):
            of_pairs[i] = scores[uint32(positives[i])]
        for i in range(size * each):
            of_pairs[size + i] = scores[uint32(negatives[i])]
        to_slopes(of_pairs[:size], of_pairs[size : size * (each + 1)], schedule.bce)
        pulls[:] = 0
        for i in range(size):
            pulls[uint32(positives[i])] += of_pairs[i]
        for i in range(size * each):
            pulls[uint32(negatives[i])] += of_pairs[size + i]

        for layer in range(depth - 1, -1, -1):
            inputs, outputs = widths[layer], widths[layer + 1]
            above = _matrix(slopes[(layer + 1) % 2], 0, count, outputs)
            below, back = (
                _matrix(signals, places[layer], count, inputs),
                _matrix(slopes[layer % 2], 0, count, inputs),
            )
            _product(above.T, below, _matrix(sent, starts[layer], outputs, inputs))
            biases = _matrix(sent, starts[layer] + inputs * outputs, 1, outputs)
            for c in range(0, outputs, step):
                sums = splat(items, 0)
                for slot in range(count):
                    sums += load(above, slot, c)
                store(biases, 0, c, sums)
            _product(above, _matrix(weights, starts[layer], outputs, inputs), back)
            for slot in range(count if layer else 0):
                for c in range(0, inputs, step):
                    store(
                        back,
                        slot,
                        c,
                        if_less(splat(items, 0), load(below, slot, c), load(back, slot, c), 0),
                    )

        share, back = (
            float32(1 / size if schedule.averaged_upload else 1),
            _matrix(slopes[0], 0, count, width),
        )
        for slot in range(count):
            for c in range(0, width, step):
                row = load(back, slot, c) - reg * load(vectors, slot, c)
                store(rows, local.places[at + slot], c, share * row)
        # The first layer's bias has the slope of all that is added to it, the user's half included.
        entering = _matrix(sent, starts[0] + width * entry, 1, entry)
        _product(entering.T, own, _matrix(sent, 0, entry, width))
        _product(entering, _matrix(weights, 0, entry, width), to_user)
        scale = float32(1 / size if schedule.averaged else 1)
        for c in range(width):
            own[0, c] += schedule.rate * (scale * to_user[0, c] - reg * own[0, c])
        for c in range(len(sent)):
            sent[c] *= scale
