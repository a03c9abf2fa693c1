"""A round's rows beside those of the round before."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.methods import State
from fedsiege.updates.backends.choice import backend_of
from fedsiege.updates.rows import Updates


def remember_rows(updates: Updates, state: State) -> None:
    state["last rows"], state["last senders"] = updates.rows(), _senders(updates)


def prediction_errors(updates: Updates, state: State, change: Tensor) -> tuple[ndarray, ndarray]:
    """Some clients' ids, and how far their rows lie from those that are remembered plus `change`.

    It is the root of the mean squared distance over the groups that the client sent both times,
    or NaN if there are none. The remembered rows are used up.
    """
    rows = torch.as_tensor(state.pop("last rows")).to(updates.values)
    before, now = np.asarray(state.pop("last senders")), _senders(updates)
    rows += change if updates.groups == 1 else change[updates.tensor(before >> 32, torch.int64)]
    places = before.searchsorted(now).clip(max=len(before) - 1)
    again = before[places] == now
    both, partners = updates.select(again), places[again].astype(np.int32)
    squares = backend_of(rows).row_products(both.values, both.source, partners, rows, distance=True)
    sizes = np.where(both.sender_sizes > 0, both.sender_sizes, np.nan)
    return both.senders.ids, np.sqrt(both.senders.totals(squares) / sizes)


def _senders(updates: Updates) -> ndarray:
    """Each row's group and client in one number. They ascend."""
    return updates.group_of.astype(np.int64) << 32 | updates.clients
