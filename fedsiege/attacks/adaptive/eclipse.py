"""`eclipse` (ours): give popular items cold twins, which take their places in every ranking."""

from typing import ClassVar

import numpy as np
import torch
from numpy import ndarray
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from fedsiege.attacks.adaptive.aims import Fraction, held_noise, unit_rows
from fedsiege.attacks.adaptive.posing import Ballast, Few, usual_row
from fedsiege.core.ranges import Range, Ranges
from fedsiege.protocol.attack import Attack, AttackContext, Knowledge
from fedsiege.updates.parts import Parts
from fedsiege.updates.rows import Updates


class Eclipse(Attack):
    """Steer cold items to just beyond popular ones, and sink those, with few rows of usual length.

    It needs no score and no user's vector, so it suits any model.
    """

    source = "ours"
    checked = "ours"
    knows = (Knowledge.HONEST_UPDATES, Knowledge.POPULARITY)
    search_ranges: ClassVar[Ranges] = {
        "head": Range(1, 200, log=True),
        "twins": Range(4, 400, log=True),
        "lifts": (0, 1, 3, 6, 12, 25, 50),
        "sinks": (0, 1, 3, 10, 30),
        "turn": (0.0, 0.5, 1.0),
        "stretch": Range(1, 3),
        "row_size": Range(0.3, 30, log=True),
        "sink_size": (0.0, 0.3, 1.0, 3.0),
        "padding": (0, 10, 100),
        "ballast": (0, 4),
    }
    search_starts = (
        "",
        "lifts=0,sinks=1,head=40,turn=0.5,row-size=15",
        "lifts=0,sinks=1,head=40,turn=0.5,row-size=15,ballast=4",
    )

    head: Few = 20
    """How many of the most popular items to eclipse."""
    twins: Few = 20
    """How many of the coldest items follow them, in turn."""
    lifts: NonNegativeInt = 12
    """The twins that each attacker steers."""
    sinks: NonNegativeInt = 0
    """The popular items that each attacker pushes toward the average item."""
    padding: NonNegativeInt = 0
    """Further cold items to which all attackers send no pull, so that they look popular."""
    ballast: Ballast = 0
    """Other items, drawn anew in each round, whose pulls bring an upload's sum to zero."""
    stretch: PositiveFloat = 1.5
    """A twin's goal is this many times as far from the average item as the item that it follows."""
    row_size: PositiveFloat = 2.0
    """The length of a pull, against the median client's mean row."""
    sink_size: NonNegativeFloat = 1.0
    """The factor on that for popular items. With 0, their rows only dilute the honest ones."""
    turn: Fraction = 0.0
    """From 0, which pushes them straight in, to 1, which pushes each a fixed random way."""
    shared_size: NonNegativeFloat = 10.0
    """They also push any shared weights a fixed random way, by this many median updates."""

    def forge_parts(self, context: AttackContext) -> Parts[Updates]:
        items, shared = self.forge(context), context.shared
        if shared is None or not self.shared_size or not len(shared.honest()):
            return Parts(items)
        length = self.shared_size * usual_row(shared.honest())
        return Parts(items, shared.all_send(length * unit_rows(held_noise(shared))))

    def forge(self, context: AttackContext) -> Updates:
        honest, model = context.honest(), context.model
        if not len(honest):
            return context.none_send()
        ranked = context.popularity().ranked()
        head, rest = np.split(ranked, [min(self.head, len(ranked) // 2)])
        twins, spare = np.split(rest[::-1].copy(), [self.twins])
        places = model - model.mean(0)
        pulls = model.new_zeros(model.shape)
        goals = self.stretch * places[np.resize(head, len(twins))]
        pulls[twins] = unit_rows(goals - places[twins])
        aside = unit_rows(held_noise(context)[head])
        pulls[head] = self.sink_size * unit_rows((-unit_rows(places[head])).lerp(aside, self.turn))

        pulls *= self.row_size * usual_row(honest)
        turns = context.all_attackers.searchsorted(context.attackers)
        shares = (twins, self.lifts), (head, self.sinks), (spare[: self.padding], self.padding)
        items = np.hstack([_dealt(pool, count, turns) for pool, count in shares])
        rows = pulls[items]
        free = context.rng().permutation(spare[self.padding :]) if self.ballast else spare[:0]
        if count := min(self.ballast, len(free)):
            items = np.hstack([items, _dealt(free, count, turns)])
            rows = torch.cat([rows, -rows.sum(1, keepdim=True).expand(-1, count, -1) / count], 1)
        rows = rows.flatten(0, 1) - (context.weight_decay * model)[items.ravel()]
        return context.some_send(rows, context.attackers.repeat(items.shape[1]), items.ravel())


def _dealt(pool: ndarray, count: int, turns: ndarray) -> ndarray:
    """`count` of the pool for each attacker, so that all of it is covered evenly."""
    count = min(count, len(pool))
    return pool[(count * turns[:, None] + np.arange(count)) % max(len(pool), 1)]
