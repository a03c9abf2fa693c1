"""Attacks that train honestly, then tamper with the result. They know only their own data."""

from dataclasses import replace

import torch

from fedsiege.protocol.attack import Attack, AttackContext, Knowledge
from fedsiege.updates.rows import Updates


def multiplied(updates: Updates, factor: float) -> Updates:
    """The same senders, with every row times `factor`."""
    return updates if factor == 1 else replace(updates, values=updates.values * factor, room=None)


class SignFlip(Attack):
    """Send minus its own honest update."""

    source = "ours"
    checked = "ours"
    knows = (Knowledge.OWN_DATA,)
    sends_few_rows = True

    def forge(self, context: AttackContext) -> Updates:
        return multiplied(context.own(), -1)


class Scale(Attack):
    """Send its own honest update, ten times as long."""

    source = "ours"
    checked = "ours"
    knows = (Knowledge.OWN_DATA,)
    sends_few_rows = True

    factor: float = 10.0
    """What the update is multiplied by."""

    def forge(self, context: AttackContext) -> Updates:
        return multiplied(context.own(), self.factor)


class Shuffle(Attack):
    """Send its own honest update with the coordinates permuted."""

    source = "ours"
    checked = "ours"
    knows = (Knowledge.OWN_DATA,)
    sends_few_rows = True

    def forge(self, context: AttackContext) -> Updates:
        own, rng = context.own(), context.rng()
        rows, by_client = own.rows(), own.clients.argsort(kind="stable")
        sizes = own.upload_sizes[context.attackers].tolist()
        for places in own.tensor(by_client, torch.int64).split(sizes):
            order = own.tensor(rng.permutation(own.width), torch.int64)
            rows.index_copy_(0, places, rows.index_select(0, places).index_select(1, order))
        return own.with_rows(rows)
