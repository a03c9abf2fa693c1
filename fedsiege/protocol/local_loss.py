"""A further loss that a defense has recommender clients train with."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class LocalView(NamedTuple):
    """Some clients in the middle of local training, one to a line."""

    clients: Tensor
    """Their ids."""
    private: Tensor
    """Each one's private parameters, as a flat vector."""
    items: Tensor
    """Clients x k: the items that each trains on, negatives included."""
    vectors: Tensor
    """Clients x k x width: its copies of their vectors."""
    mask: Tensor
    """Clients x k: 1 for each real entry, and 0 for padding."""


LocalLoss = Callable[[LocalView], Tensor]
"""A number for each client, added to its mean loss per positive in each step."""
