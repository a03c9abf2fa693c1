"""A sparse round seen by client: each whole upload is one vector, zero where it has no row."""

from collections.abc import Callable
from decimal import ROUND_DOWN, Context
from math import isqrt
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.core import memory
from fedsiege.core.errors import InputError
from fedsiege.core.parallel import balanced_bounds, run_ranges, task_count
from fedsiege.updates.backends.choice import backend_of
from fedsiege.updates.backends.kernels import index, pairs
from fedsiege.updates.backends.kernels.blocks import Distances, matrix
from fedsiege.updates.members import Members, Metric, ratio
from fedsiege.updates.rows import Updates, offsets_of

# Products in float64, the distances, and the copies that a rule makes of those.
_PAIR_BYTES = 24


class _OnlyPerItemError(InputError, AttributeError):
    """One line for the user, and still what `hasattr` expects."""


class Uploads(Members):
    """One group, whose members are the clients that sent anything."""

    def __init__(self, updates: Updates) -> None:
        self.updates = updates
        self.population = updates.population
        self._listed = np.flatnonzero(updates.sender_sizes)
        self.clients = updates.senders.ids[self._listed]
        self.offsets = np.array([0, len(self.clients)])
        self._squares: ndarray | None = None

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_") or not (
                hasattr(Updates, name) or name in Updates.__annotations__
            ):
                raise AttributeError(f"'Uploads' object has no attribute {name!r}")
            raise _OnlyPerItemError(
                f"members.{name} is only for an item's rows, not whole uploads; use norms(), "
                'dots() or sums(), or set scopes = ("item",) and leave out --scope client'
            )

    @property
    def width(self) -> int:
        return self.updates.width

    def row_counts(self) -> ndarray:
        return self.updates.sender_sizes[self._listed]

    def sign_counts(self, left: int, right: int) -> tuple[ndarray, ndarray]:
        positive, negative = self.updates.sign_counts(left, right)
        return self.over_rows(positive), self.over_rows(negative)

    def of_rows(self, per_member: ndarray) -> ndarray:
        """Give each row its sender's number."""
        per_listed = np.zeros(len(self.updates.senders.ids), per_member.dtype)
        per_listed[self._listed] = per_member
        return self.updates.senders.spread(per_listed)

    def at_columns(self, columns: ndarray) -> "Uploads":
        return Uploads(self.updates.at_columns(columns))

    def over_parts(self, per_part: ndarray) -> ndarray:
        return self.over_rows(self.updates.spread(per_part))

    def squared_norms(self) -> ndarray:
        if self._squares is None:
            self._squares = self.over_rows(self.updates.squared_norms())
        return self._squares

    def dots(self, vectors: Tensor) -> ndarray:
        return self.over_rows(self.updates.dots(vectors))

    def squared_distances_to(self, vectors: Tensor) -> ndarray:
        squares = vectors.double().square().sum(1).cpu().numpy()
        gains = self.updates.squared_distances_to(vectors) - self.updates.spread(squares)
        return np.maximum(squares.sum() + self.over_rows(gains), 0)

    def sums(self, weights: ndarray | None = None) -> Tensor:
        return self.updates.sums(None if weights is None else self.of_rows(weights))

    def map_distances(
        self, visit: Callable[[Distances], object], metric: Metric = "euclidean"
    ) -> None:
        require_pair_memory(len(self))
        twins = self._twins()
        firsts = twins == np.arange(len(self))
        if firsts.all():
            visit(Distances.of(self._distances(metric)))
            return
        distinct = Uploads(self.updates.select(self.of_rows(firsts)))
        lines = (np.cumsum(firsts, dtype=np.int32) - 1)[twins]
        square = matrix(Distances.of(distinct._distances(metric), lines), 0)
        visit(Distances.of(square))

    def over_rows(self, per_row: ndarray) -> ndarray:
        return self.updates.senders.totals(per_row)[self._listed]

    def _twins(self) -> ndarray:
        """Colluders who send the same stored rows need only one line of distances between them."""
        updates, places = self.updates, np.arange(len(self), dtype=np.int32)
        if len(updates) <= len(updates.values):
            return places
        rows = updates.offsets, self.of_rows(places), updates.source
        twins = index.first_twins(*rows, len(updates.values), len(self))
        # Past the ceiling, even equal uploads count as far apart.
        return np.where(self.squared_norms() > pairs.CEILING / 4, places, twins)

    def _distances(self, metric: Metric) -> ndarray:
        updates, squares, count = self.updates, self.squared_norms(), len(self)
        if metric == "cosine":
            # Colluders that share a row may differ in their norms, so each needs its own.
            updates = updates.scaled(self.of_rows(ratio(1.0, self.norms())))
            squares = self.over_rows(updates.squared_norms())
        members = self.of_rows(places := np.arange(count, dtype=np.int32))
        products, squares = backend_of(updates.values).upload_products(updates, members, squares)
        square = np.empty((count, count), f"f{updates.values.itemsize}")
        tasks = balanced_bounds(offsets_of(count - places), task_count(count**2))
        run_ranges(pairs.distances_from_products, tasks, products, squares, square)
        if metric == "cosine":
            pairs.halve_to_cosine(square, places, squares)
        return square


def require_pair_memory(
    count: int, participation: float | None = None, work: str = "comparing", other: str = ""
) -> None:
    """Refuse a matrix of distances that cannot fit, and say what would. `other` is one more way."""
    if count <= (most := most_compared()):
        return
    remedy = f"at most {most:,} fit, so take fewer clients in a round"
    if participation is not None:
        # A margin, since who sends to an item is drawn anew in each round.
        share = Context(prec=2, rounding=ROUND_DOWN).create_decimal(
            0.97 * participation * most / count
        )
        remedy = f"at most {most:,} fit, so use --participation {share:f}"
    memory.require_memory(
        _PAIR_BYTES * count**2, f"{work} {count:,} clients' updates", remedy + other
    )


def most_compared() -> int:
    """How many members' matrix of distances fits in memory."""
    return isqrt(memory.memory_limit() // _PAIR_BYTES)
