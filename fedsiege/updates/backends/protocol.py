"""What a backend is given, and what it must provide."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from numpy import ndarray
from torch import Tensor

from fedsiege.updates.backends.kernels.blocks import Distances

Visitor = Callable[[Distances], object]


class Copies(NamedTuple):
    """Which rows share storage."""

    slots: ndarray
    """Per row: its number among its group's distinct rows, in order of first appearance."""
    stored: ndarray
    """`stored[offsets[g] + slot]` is that slot's stored row."""
    distinct: ndarray
    """Per group: how many slots it has."""
    commonest: ndarray
    """Per group: the slot with the most rows."""


class Rows(Protocol):
    """The part of `Updates` that a backend reads."""

    @property
    def values(self) -> Tensor: ...
    @property
    def source(self) -> ndarray: ...
    @property
    def clients(self) -> ndarray: ...
    @property
    def offsets(self) -> ndarray: ...
    @property
    def population(self) -> int: ...
    @property
    def groups(self) -> int: ...
    @property
    def width(self) -> int: ...
    @property
    def sizes(self) -> ndarray: ...
    @property
    def group_of(self) -> ndarray: ...
    @property
    def copies(self) -> Copies: ...
    @property
    def upload_sizes(self) -> ndarray: ...
    @property
    def sender_sizes(self) -> ndarray: ...
    def squared_norms(self) -> ndarray: ...
    def __len__(self) -> int: ...
    def group_tasks(self, work_per_member: float) -> ndarray: ...


class Backend(Protocol):
    """Every pass over rows. Vectors stay on the rows' device, and all other numbers are NumPy's."""

    def group_sums(self, updates: Rows, weights: ndarray | None, factors: ndarray) -> Tensor:
        """Per group, its factor times the weighted sum of its rows. Weight 0 hides even a NaN."""

    def group_deviations(self, updates: Rows, centres: Tensor) -> Tensor:
        """Per group and coordinate, the sum of squared differences from the group's centre."""

    def group_extremes(self, updates: Rows, sign: float) -> Tensor:
        """Per group and coordinate, the greatest value, or with a `sign` of -1 the least."""

    def group_windows(self, updates: Rows, lows: ndarray, counts: ndarray) -> Tensor:
        """Per group and coordinate, the mean of `counts` sorted values from rank `lows`.

        Negative lows, which must be so for all groups, take the values nearest the median instead.
        """

    def row_products(
        self, values: Tensor, source: ndarray, partner: ndarray, vectors: Tensor, distance: bool
    ) -> ndarray:
        """Each row's product with its partner in `vectors`, or its squared distance from it.

        With no partners, its squared norm. The result is float64, even where float32 overflows.
        """

    def scaled_rows(self, values: Tensor, source: ndarray, scales: ndarray) -> Tensor:
        """A copy of `values[source]` with each row multiplied. Scale 0 hides even a NaN."""

    def sign_counts(self, values: Tensor, left: int, right: int) -> ndarray:
        """2 x stored rows: how many coordinates `left:right` are positive, and negative."""

    def client_sums(self, updates: Rows, weights: ndarray) -> Tensor:
        """The weighted sum of each client's rows, population x width."""

    def add_to_clients(self, updates: Rows, totals: Tensor, weights: ndarray) -> None:
        """Add each weighted row of a round of one group to its client's line of `totals`."""

    def map_distances(self, updates: Rows, scales: ndarray, visit: Visitor) -> None:
        """Hand `visit` every group's squared distances, a block at a time, on any thread.

        Given `scales` that make the stored rows unit vectors, the distances are 1 - cos.
        """

    def upload_gram_times(self, updates: Rows, weights: ndarray) -> ndarray:
        """Per client id, its whole upload's product with the weighted sum of all uploads."""

    def upload_products(
        self, updates: Rows, members: ndarray, squares: ndarray
    ) -> tuple[ndarray, ndarray]:
        """Twice the products of whole uploads, above the diagonal, and their squared norms.

        `members` numbers each row's sender. The norms are `squares`, rounded as the products are,
        so that the rounding cancels in a distance.
        """

    def mixed(self, updates: Rows, firsts: ndarray, weigh: Visitor) -> Tensor:
        """The stored rows of `Updates.mixed`, in which group g's begin at `firsts[g]`."""

    def read_pulls(self, updates: Rows, decay: Tensor, places: Tensor) -> tuple[ndarray, Tensor]:
        """A pull is a row plus its group's `decay`. This gives two things.

        One is four lines: the pulls' squared lengths, their products with their groups' `places`,
        and two spare. The other is each client's sum of those places, projected on its pulls.
        """

    def pulls_along(self, updates: Rows, decay: Tensor, directions: Tensor, out: ndarray) -> None:
        """Write each pull's product with its client's line of `directions`."""

    def top_scores(
        self, users: Tensor, columns: Tensor, count: int, hidden: tuple[ndarray, ...]
    ) -> tuple[ndarray, ndarray]:
        """Per line of `users @ columns`, the `count` highest above -inf, and their places or -1.

        `hidden` lists the lines and the columns of pairs to skip, then columns to skip in all.
        """
