"""Our defense: weigh each client by the evidence against it, and bound what any of them can do."""

from functools import partial
from typing import Annotated, ClassVar

import numpy as np
import torch
from numpy import ndarray
from pydantic import Field, PositiveFloat
from torch import Tensor

from fedsiege.core.ranges import Range, Ranges
from fedsiege.defenses.norm import clipping
from fedsiege.defenses.two_sided import measures
from fedsiege.defenses.two_sided.evidence import SIGNALS, Evidence, Signal
from fedsiege.defenses.two_sided.history import History
from fedsiege.defenses.two_sided.ruler import Ruler
from fedsiege.protocol.defense import Context, Notes, Selector, Verdict
from fedsiege.updates.inputs import Layer
from fedsiege.updates.likeness import Likeness
from fedsiege.updates.members import Members, ratio
from fedsiege.updates.rows import Updates
from fedsiege.updates.scores import about_median

_COURSE_MEMORY = 0.8
_COPY_LIKENESS = 0.95
# In median weights.
_HEAVIEST = 1.5
_REFINEMENTS = 2
# With f estimated there may be no attacker at all, so a rejection takes more evidence.
_CAUTION = 0.85


class TwoSided(Selector):
    """Lower the weight of clients that stray to either side of the rest, or that are alike."""

    source = "ours"
    checked = "ours"
    weakness = "a backdoor that is spread over the busy weights; rows that undo a rare class"
    compares_pairs = True
    scopes = ("client", "item")
    search_ranges: ClassVar[Ranges] = {
        "threshold": Range(2, 8, log=True),
        "memory": (0.0, 0.8, 0.95, 0.99),
        "clip": Range(1, 6, log=True),
    }
    signals: ClassVar[dict[str, Signal]] = SIGNALS

    estimate_f: bool = False
    """Ignore the assumed count, and allow for a quarter of the clients."""
    threshold: PositiveFloat = 3.5
    """The score that rejects a client. Its weight starts to fall at half of this."""
    memory: Annotated[float, Field(ge=0, le=1)] = 0.95
    """The weight that a client's past keeps each time that it takes part. 0 forgets it."""
    clip: Annotated[float, Field(ge=1, le=1e6)] = 3.0
    """The longest that a row of full weight may be, in median lengths."""

    def tolerated(self, rows: ndarray) -> ndarray:
        return rows if self.estimate_f else super().tolerated(rows)

    def weighs_samples(self) -> bool:
        return True

    def weigh(self, members: Members, context: Context) -> Verdict:
        f = members.sizes // 4 if self.estimate_f else context.f
        if not f.any():
            return Verdict(np.ones(len(members), bool))
        likeness, everyone = Likeness(members, f), np.ones(len(members), bool)
        ruler = Ruler(members, f, likeness, _clumping(members, likeness, f))
        history = History(context.state, members, self.memory)
        evidence_from = partial(Evidence.of, history=history, signals=self._signals())

        # The past picks the first core, and then this round has a say.
        measured = _measured(members, f, context)
        evidence = evidence_from(ruler.deviations(measured, evidence_from({}).scores, everyone))
        trust = self._trust(members, evidence, everyone)
        lengths = np.minimum(members.norms(), self.clip * measures.usual_length(members))
        shares, voters = likeness.votes(lengths, trust, evidence.scores, _COPY_LIKENESS)
        deviations = ruler.deviations(measured, evidence.scores, voters)

        # Agreement is with the weighted mean, and changes the weights.
        weights, scales = self._bounded(members, trust * shares, voters)
        for _ in range(_REFINEMENTS):
            agreement = measures.agreement(members, weights, scales)
            deviations["agreement"] = ruler.of_agreement(agreement, voters)
            evidence = evidence_from(deviations)
            trust = self._trust(members, evidence, voters)
            weights, scales = self._bounded(members, trust * shares, voters)
        history.record(deviations)

        judged = members.spread(f > 0)
        weights, scales = np.where(judged, weights, 1), np.where(judged, scales, 1)
        reasons = evidence.reasons(voters & (weights == 0)) | {"alike": int((~voters).sum())}
        notes: Notes = {f"rejected_{name}": count for name, count in reasons.items()}
        return Verdict(weights, scales, notes, evidence.scores)

    def combine(self, updates: Updates, verdict: Verdict, context: Context) -> Tensor:
        step, state = super().combine(updates, verdict, context), context.state
        state["course"] = step + _COURSE_MEMORY * torch.as_tensor(state.get("course", 0)).to(step)
        return step

    def _signals(self) -> dict[str, Signal]:
        """A long row does most harm, so it gets no benefit of the doubt."""
        cautious = {
            name: signal._replace(gain=_CAUTION * signal.gain)
            for name, signal in self.signals.items()
            if self.estimate_f and signal.measure != "length"
        }
        return self.signals | cautious

    def _trust(self, members: Members, evidence: Evidence, voters: ndarray) -> ndarray:
        """1 up to half the threshold, and 0 from the threshold on. Most voters always get 1."""
        limits = np.maximum(self.threshold, 2 * about_median(members, evidence.scores, voters)[1])
        return (2 - 2 * evidence.scores / members.spread(limits)).clip(0, 1)

    def _bounded(
        self, members: Members, weights: ndarray, voters: ndarray
    ) -> tuple[ndarray, ndarray]:
        """Weights of at most 1, and the factors that clip the rows.

        An honest row is long when its data is rare, and then it has much weight. So the less
        weight a row has, the nearer to the median length it is clipped.
        """
        heaviest = _HEAVIEST * about_median(members, weights, voters)[1]
        weights = ratio(weights * voters, members.spread(heaviest)).clip(max=1)
        limits = measures.usual_length(members) * np.maximum(self.clip * weights, 1)
        return weights, clipping(members.norms(), limits)


def _measured(members: Members, f: ndarray, context: Context) -> dict[str, ndarray]:
    """The measures that need no weights."""
    state = context.state
    measured = {"length": measures.length(members)}
    if "course" in state:
        measured["heading"] = measures.heading(members, torch.as_tensor(state["course"]))
    # Whole sparse uploads have too few coordinates in common to have usual sizes.
    if isinstance(members, Updates):
        measured |= measures.against_usual_sizes(members, f)
        if layer := Layer.widest(context.network.tensors if context.network else {}):
            measured["privacy"] = measures.privacy(members, int(f[0]), layer, context)
    return measured


def _clumping(members: Members, likeness: Likeness, f: ndarray) -> ndarray:
    """How many times nearer a typical member lies to its nearest other than to the rest.

    Clients that come in clumps, such as one for each class, give few independent values to measure
    a spread on, and a whole clump may honestly differ.
    """
    typical = members.at_rank(likeness.closest, (members.sizes - f) // 2)
    return (1 - typical.clip(0, _COPY_LIKENESS)) ** -0.5
