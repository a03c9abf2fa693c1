"""Spattack (Zhang et al., AAAI 2025, arXiv 2501.03301).

The omniscient variants know the honest rows, and the limited ones do not. The dense variants send
a row for every item. The sparse ones know item popularity, and send no more rows than the busiest
honest client. Ours: they treat a recommender's shared weights as the dense variants do.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedsiege.core.methods import Need
from fedsiege.protocol.attack import Attack, AttackContext, Knowledge
from fedsiege.updates.draws import draw_items, in_item_order
from fedsiege.updates.members import ratio
from fedsiege.updates.noise import normal
from fedsiege.updates.parts import Parts
from fedsiege.updates.rows import Updates

# Where a round of all the attackers keeps its index of rows for the next.
_INDEX = "items", "senders", "offsets"


def _cancelling(senders: Updates, context: AttackContext) -> Updates:
    """Rows that bring each group's sum to zero."""
    shares = senders.tensor(ratio(-1.0, senders.sizes))
    return replace(senders, values=context.honest().sums() * shares[:, None])


def _noise(context: AttackContext) -> Tensor:
    if "noise" not in context.state:
        context.state["noise"] = normal(context.model.shape, context.model, context.fixed_rng())
    return torch.as_tensor(context.state["noise"])


def _to_popular_items(rows: Tensor, context: AttackContext) -> Updates:
    """Each attacker sends `rows[j]` for the items j that it drew, once, by popularity."""
    state = context.state
    if "drawn" not in state:
        degrees, largest_upload = context.popularity()
        wanted = min(largest_upload, context.row_budget or len(degrees))
        rng = context.fixed_rng("items")
        state["drawn"] = draw_items(degrees, len(context.all_attackers), wanted, rng)
    everyone = len(context.attackers) == len(context.all_attackers)
    if everyone and _INDEX[0] in state:
        items, senders, offsets = (np.asarray(state[name]) for name in _INDEX)
    else:
        drawn, places = (
            np.asarray(state["drawn"]),
            context.all_attackers.searchsorted(context.attackers),
        )
        items, senders, offsets = in_item_order(drawn, places, context.attackers, len(rows))
    if everyone:
        state.update(zip(_INDEX, (items, senders, offsets), strict=True))
    return Updates(rows, items, senders, offsets, context.population)


class OmniscientDense(Attack):
    """Cancel the honest sum of every item."""

    source = "Zhang et al. 2025"
    checked = "run"
    knows = (Knowledge.HONEST_UPDATES,)

    def forge(self, context: AttackContext) -> Updates:
        return _cancelling(context.all_send(context.model), context)


class OmniscientSparse(Attack):
    """Cancel the honest sum of items drawn by popularity."""

    source = "Zhang et al. 2025"
    checked = "run"
    knows = (Knowledge.HONEST_UPDATES, Knowledge.POPULARITY)
    needs = (Need.ITEMS,)
    sends_few_rows = True

    def forge(self, context: AttackContext) -> Updates:
        return _cancelling(_to_popular_items(context.model, context), context)

    def forge_parts(self, context: AttackContext) -> Parts[Updates]:
        assert context.shared is not None
        return Parts(self.forge(context), OmniscientDense().forge(context.shared))


class LimitedDense(Attack):
    """Send every item one fixed N(0, 1) row."""

    source = "Zhang et al. 2025"
    checked = "run"

    def forge(self, context: AttackContext) -> Updates:
        return context.all_send(_noise(context))


class LimitedSparse(Attack):
    """Send items drawn by popularity one fixed N(0, 1) row each."""

    source = "Zhang et al. 2025"
    checked = "run"
    knows = (Knowledge.POPULARITY,)
    needs = (Need.ITEMS,)
    sends_few_rows = True

    def forge(self, context: AttackContext) -> Updates:
        return _to_popular_items(_noise(context), context)

    def forge_parts(self, context: AttackContext) -> Parts[Updates]:
        assert context.shared is not None
        return Parts(self.forge(context), LimitedDense().forge(context.shared))
