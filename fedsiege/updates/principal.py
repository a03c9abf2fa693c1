"""The direction in which one large group varies most, without a matrix of all its pairs."""

from dataclasses import replace

import numpy as np
from numpy import ndarray
from scipy.linalg import eigh_tridiagonal

from fedsiege.updates.backends.choice import backend_of
from fedsiege.updates.rows import Updates

_MOST_STEPS, _TOLERANCE = 100, 1e-5
# Products of uploads with norms between these stay well inside float32's range.
_SHORTEST, _LONGEST = 1e-9, 1e9
_GOLDEN = (5**0.5 - 1) / 2


class Principal:
    """Lanczos's method on whole uploads. Each of its steps is one pass over the rows."""

    def __init__(self, updates: Updates, members: ndarray, count: int) -> None:
        """`members` numbers each row's sender from 0 to `count`."""
        self._given = self._rows = replace(updates, clients=members, population=count)
        self._squares, self._unit = self._given.client_totals(updates.squared_norms()), 1.0

    def top_direction(self, weights: ndarray) -> tuple[float, ndarray]:
        """The greatest weighted variance in any direction, and the squared projections on it.

        The projections are those of every centred member, up to a common factor.
        """
        if np.count_nonzero(weights) < 2:
            return 0.0, np.zeros(len(weights))
        self._fit_range(weights > 0)
        shares = weights / weights.sum()

        def centred(numbers: ndarray) -> ndarray:
            return numbers - (shares * numbers).sum()

        # Long uploads tend to lead. The ripple keeps two opposite camps from cancelling.
        ripple = 1 + np.arange(len(weights)) * _GOLDEN % 1
        live = np.where(shares > 0, self._squares, 0)
        x = centred(live / max(live.max(), np.finfo(float).tiny) * ripple)
        basis, images = np.empty((2, _MOST_STEPS, len(weights)))
        diagonal, lengths = np.empty((2, _MOST_STEPS))
        length, value, top = np.sqrt((shares * x * x).sum()), 0.0, np.zeros(0)
        # einsum, unlike BLAS, adds in one order on any number of threads.
        for step in range(_MOST_STEPS):
            if not length > 0:
                break
            basis[step], lengths[step] = x / length, length
            found = backend_of(self._rows.values).upload_gram_times(
                self._rows, shares * basis[step]
            )
            images[step] = centred(found)
            overlaps = np.einsum("km,m->k", basis[: step + 1], shares * images[step])
            x = images[step] - np.einsum("km,k->m", basis[: step + 1], overlaps)
            x = centred(x) * (shares > 0)
            diagonal[step], length = overlaps[-1], np.sqrt((shares * x * x).sum())
            values, vectors = eigh_tridiagonal(diagonal[: step + 1], lengths[1 : step + 1])
            value, top = values[-1], vectors[:, -1]
            if length * abs(top[-1]) <= _TOLERANCE * abs(value):
                break
        # From the images, equal uploads get equal projections to the last bit.
        return value * self._unit**2, np.einsum("km,k->m", images[: len(top)], top) ** 2

    def _fit_range(self, live: ndarray) -> None:
        """Rescale a copy of the rows if the longest upload that counts is far from length 1."""
        longest = float(np.sqrt(self._squares[live].max()))
        if longest and not _SHORTEST < longest / self._unit < _LONGEST:
            # An upload that no longer counts may be too long for that scale. It stays far out.
            units = np.maximum(longest, np.sqrt(self._squares) / _LONGEST)
            scales = self._given.of_clients(1 / units)
            self._rows, self._unit = self._given.scaled(scales), longest
