"""The choice of m clients as a binary quadratic model."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy import ndarray

from fedsiege.core.errors import InputError, unknown_name

if TYPE_CHECKING:
    import dimod

Objective = Literal["spread", "closest"]
Penalty = Literal["auto", "stiff"] | float
SIGNS: dict[str, float] = {"spread": -1.0, "closest": 1.0}
_NAMED = ("auto", "stiff")

# A penalty that only equals its bound lets a wrong count tie with the right one.
_MARGIN = 1.25
_STIFF_MARGIN = 1.001


@dataclass(frozen=True)
class Problem:
    """Minimise the sum of `couplings` over kept pairs and `biases` over `keep` kept clients."""

    couplings: ndarray
    """float64, symmetric, with a zero diagonal."""
    biases: ndarray
    keep: int

    def model(self, penalty: Penalty) -> tuple["dimod.BinaryQuadraticModel", float]:
        """The model and its lambda. A subset of the right size keeps its energy."""
        import dimod

        couplings, biases, keep, offset = self.couplings, self.biases, self.keep, 0.0
        if penalty == "auto":
            couplings, biases = self._centred()
            weight, price = _safe_penalty(couplings, biases, keep)
            biases, offset = biases - price, price * keep
        elif penalty == "stiff":
            weight = _STIFF_MARGIN * (keep * np.abs(couplings).max() + np.abs(biases).max()) or 1.0
        else:
            weight = penalty
        model = dimod.BinaryQuadraticModel(
            biases + weight * (1 - 2 * keep),
            np.triu(couplings + 2 * weight, 1),
            offset + weight * keep**2,
            dimod.BINARY,
        )
        return model, float(weight)

    def _centred(self) -> tuple[ndarray, ndarray]:
        """Move each client's typical coupling into its bias: it has keep - 1 partners anyway."""
        count, totals = len(self.biases), self.couplings.sum(1)
        shares = (totals - totals.sum() / max(2 * count - 2, 1)) / max(count - 2, 1)
        couplings = self.couplings - shares[:, None] - shares
        np.fill_diagonal(couplings, 0)
        return couplings, self.biases + (self.keep - 1) * shares


def _safe_penalty(couplings: ndarray, biases: ndarray, keep: int) -> tuple[float, float]:
    """A lambda, and a price off every bias, with which one flip improves any wrong count.

    With k others kept, a client adds between the sum of its k smallest couplings and that of its
    k largest. Some member of any k + 1 saves at least the (k + 1)-th smallest lower bound by
    leaving, and some client outside any k costs at most the (k + 1)-th smallest upper bound.
    """
    count = len(biases)
    ordered = couplings[~np.eye(count, dtype=bool)].reshape(count, count - 1)
    ordered.sort()

    def bounds(partners: ndarray, sizes: slice) -> ndarray:
        fields = np.column_stack([biases, partners])
        fields = np.cumsum(fields, axis=1, out=fields)[:, sizes]
        fields.sort(axis=0)
        return fields[sizes].diagonal().copy()

    costs, savings = bounds(ordered[:, ::-1], slice(keep)), bounds(ordered, slice(keep, count))
    price = (costs[-1] + savings[0]) / 2 if keep < count else costs[-1]
    # Each step from a count that is wrong by w lowers the penalty by (2 w - 1) lambda.
    steps = 2 * (np.arange(count) - keep) + 1
    needed = ((price - np.concatenate([costs, savings])) / steps).max()
    rounding = 1e-6 * np.abs(biases).max()
    return max(_MARGIN * needed, rounding) or 1.0, price


def is_symmetric(square: ndarray) -> bool:
    """But for rounding."""
    return bool(np.abs(square - square.T).max() <= 1e-5 * np.abs(square).max())


def selection_model(
    distances: Any, keep: int, *, objective: Objective = "spread", penalty: Penalty = "auto"
) -> "dimod.BinaryQuadraticModel":
    """The QUBO that keeps `keep` clients, given their n x n distances. Variable i keeps client i.

    A number as `penalty` gives the paper's coefficients with that lambda, and "stiff" gives them
    with lambda just above `keep * distances.max()`. "auto" has the same energy on every subset
    of the right size, and a far smaller lambda that is still safe.
    """
    try:
        square = np.array(distances, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"distances must be an array of numbers: {error}") from None
    if square.ndim != 2 or square.shape[0] != square.shape[1] or not square.size:
        raise InputError(f"distances must be an n x n matrix, and have shape {square.shape}")
    if not np.isfinite(square).all():
        raise InputError("distances must be finite")
    if not is_symmetric(square):
        raise InputError("distances must be symmetric")
    if not isinstance(keep, Integral) or not 1 <= keep <= len(square):
        raise InputError(f"keep must be a whole number from 1 to {len(square)}, and is {keep!r}")
    if objective not in SIGNS:
        raise unknown_name("objective", str(objective), SIGNS)
    if not (0 < float(penalty) < np.inf if isinstance(penalty, Real) else penalty in _NAMED):
        raise InputError(f"penalty must be auto, stiff or a positive number, and is {penalty!r}")
    couplings = SIGNS[objective] * (square + square.T) / 2
    np.fill_diagonal(couplings, 0)
    return Problem(couplings, np.zeros(len(square)), int(keep)).model(penalty)[0]
