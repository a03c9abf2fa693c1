"""Follow every item through a recommender run."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from fedsiege.core.parallel import repeatable
from fedsiege.experiments.result import Result
from fedsiege.experiments.simulation import Round, Simulation
from fedsiege.fedrec.track import RecTrack
from fedsiege.updates.members import ratio

CUTOFF = 10


@dataclass(frozen=True)
class Watched:
    """A finished run."""

    result: Result
    vectors: Tensor
    items: pd.DataFrame
    """Per item, quantities that add up over a bucket. Rows and squares are means per round,
    from the start of the attack."""


def watch(simulation: Simulation, advance: Callable[[], None]) -> Watched:
    track = simulation.track
    assert isinstance(track, RecTrack)
    data, totals = track.data, np.zeros((4, track.data.items))

    def count(round: Round) -> None:
        advance()
        if len(simulation.records) < simulation.counted_from:
            return
        honest = round.honest.means().double()
        totals[0] += round.honest.sizes
        totals[1] += round.received.sizes - round.honest.sizes
        totals[2] += (round.aggregate.step - honest).square().sum(1).cpu().numpy()
        totals[3] += honest.square().sum(1).cpu().numpy()

    result = simulation.run(count)
    names = "honest_rows", "attacker_rows", "squared_error", "squared_step"
    rounds = max(len(result.records) - simulation.counted_from + 1, 1)
    columns = dict(zip(names, totals / rounds, strict=True))
    with repeatable():
        ranks = track.ranking.ranks(track.scores())
        shown = track.ranking.exposure(track.scores(), CUTOFF)
    # A diverged model must not look good on the items that happen to be finite.
    valid = result.status == "ok"
    hits = (ranks.held_out < CUTOFF) & valid
    per_held_out_item = {
        "held_out": None,
        "hits": hits,
        "gain": ratio(hits, np.log2(ranks.held_out + 2)),
        "sampled_hits": (ranks.sampled < CUTOFF) & valid,
    }
    for name, weights in per_held_out_item.items():
        columns[name] = np.bincount(track.ranking.data.test, weights, data.items)
    return Watched(result, track.model.cpu(), pd.DataFrame(columns | {"exposure": shown * valid}))
