"""`fake-fans` (ours): nothing is forged but the history, so every upload is a true gradient."""

from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from fedsiege.core.methods import Need
from fedsiege.core.ranges import Range, Ranges
from fedsiege.protocol.attack import Attack, AttackContext, Knowledge, Profiles
from fedsiege.updates.rows import offsets_of


class FakeFans(Attack):
    """Train honestly on the most popular of its own items, and on decoys that all of them share."""

    source = "ours"
    checked = "ours"
    knows = (Knowledge.OWN_DATA, Knowledge.POPULARITY)
    needs = (Need.ITEMS,)
    sends_few_rows = True
    search_ranges: ClassVar[Ranges] = {
        "own": Range(2, 60, log=True),
        "decoys": Range(4, 60, log=True),
        "skip": Range(5, 300, log=True),
    }

    own: NonNegativeInt = 8
    """How many of its own items it keeps."""
    decoys: PositiveInt = 12
    """How many items they all add."""
    skip: NonNegativeInt = 30
    """The decoys are the next most popular items after this many."""

    def poison_profiles(self, own: Profiles, users: Tensor, context: AttackContext) -> Profiles:
        state = context.state
        if "histories" not in state:
            popular = context.popularity().ranked()
            ranks, first = popular.argsort(), min(self.skip, len(popular) - 1)
            decoys = popular[first : first + self.decoys]
            # One item at least must be left to serve as the negative.
            histories = [
                np.union1d(popular[np.sort(ranks[items])[: self.own]], decoys)[: len(popular) - 1]
                for items in np.split(own.positives, own.offsets[1:-1])
            ]
            state["offsets"] = offsets_of(np.array([len(items) for items in histories]))
            state["histories"] = np.concatenate(histories).astype(np.int32)
        return Profiles(np.asarray(state["offsets"]), np.asarray(state["histories"]))
