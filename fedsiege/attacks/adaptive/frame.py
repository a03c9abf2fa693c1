"""`rank-one-frame` (ours): turn a defense's view of what users like against honest items."""

from typing import ClassVar

import numpy as np
from numpy import ndarray
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize

from fedsiege.attacks.adaptive.aims import Fraction
from fedsiege.attacks.adaptive.posing import Ballast, Few, Posing
from fedsiege.core.ranges import Range, Ranges
from fedsiege.protocol.attack import AttackContext


class RankOneFrame(Posing):
    """Pose as users who pass over the popular items at their top, and like some further down."""

    search_ranges: ClassVar[Ranges] = {
        "directions": Range(1, 32, log=True),
        "head": Range(10, 200, log=True),
        "centre": (0.0, 0.5, 1.0),
        "depth": Range(8, 80, log=True),
        "liked": Range(1, 16, log=True),
        "hold": (1, 20, 50, 100),
        "reserve": (0, 30, 60, 150),
        "rotate": (0, 40, 80),
        "row_size": Range(0.5, 8, log=True),
        "swerve": (0.0, 1.0),
    }
    search_starts = (
        "",
        "directions=2,head=30,centre=1,rotate=40",
        "directions=8,depth=32,liked=8,row-size=4",
        "directions=16,head=30,centre=0,depth=20,liked=8,row-size=4",
        "directions=32,head=30,centre=0,depth=20,liked=12,row-size=2,hold=100",
        "directions=32,rotate=80,row-size=2,head=30,depth=20,liked=12,hold=100,reserve=30",
        "head=20,depth=12,liked=8,reserve=60",
    )

    upload_size: NonNegativeFloat = 0.0
    row_size: PositiveFloat = 1.0
    swerve: NonNegativeFloat = 0.0
    honest_share: Fraction = 0.0
    ballast: Ballast = 16
    head: Few = 60
    """Each direction points at one of this many most popular items, drawn anew in each cycle."""
    centre: Fraction = 0.5
    """How much of their mean place it leaves out. With more, it frames items of one kind."""
    depth: Few = 40
    """It looks at its own top items, down to this rank."""
    liked: Few = 3
    """It pulls this many of them, from the last."""
    hold: Few = 1
    """The rounds for which it keeps to them."""
    reserve: Ballast = 0
    """Send empty rows to so many items after the `head`, from the start, and like only those."""

    def survey(self, context: AttackContext) -> Tensor:
        popular = context.popularity().ranked()[: self.head]
        places = context.model[popular] - context.model.mean(0)
        cycle = context.round // self.rotate if self.rotate else 0
        framed = context.fixed_rng(f"framed {cycle}").integers(len(popular), size=self.directions)
        return normalize(places[framed] - self.centre * places.mean(0))

    def aim(
        self, drawn: ndarray, teams: ndarray, directions: Tensor, context: AttackContext
    ) -> tuple[ndarray, ndarray]:
        state = context.state
        if "liked" not in state or context.round % self.hold == 0:
            scores = directions @ context.model.T
            best = scores.topk(min(self.depth, len(context.model))).indices.cpu().numpy()
            state["liked"] = best[:, -self.liked :]
            if self.reserve:
                self._draw_on_reserve(scores.cpu().numpy(), best, context)
        liked = np.asarray(state["liked"])[teams]
        kept = np.asarray(state["reserve"])[teams] if self.reserve else liked[:, :0]
        pulls = np.ones(liked.shape), np.zeros(kept.shape), -np.ones(drawn.shape)
        return np.hstack([liked, kept, drawn]), np.hstack(pulls)

    def _draw_on_reserve(self, scores: ndarray, best: ndarray, context: AttackContext) -> None:
        """Like the best of the reserve, and give up those of it that have risen far enough."""
        state = context.state
        if "reserve" not in state:
            popular = context.popularity().ranked()
            first = min(self.head, len(popular) - 1)
            state["reserve"] = np.tile(popular[first : first + self.reserve], (len(best), 1))
        lines = zip(np.asarray(state["reserve"]), scores, best[:, : -self.liked], strict=True)
        liked = []
        for reserve, score, risen in lines:
            # Repeats keep the lines of one length, and are merged into one row.
            left = np.setdiff1d(reserve, risen)
            left = left[np.argsort(-score[left], kind="stable")] if len(left) else reserve[:1]
            reserve[:] = np.resize(left, len(reserve))
            liked.append(reserve[: self.liked])
        state["liked"] = np.array(liked)
