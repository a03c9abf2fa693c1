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
        "rotate": (0, 40, 80),
        "row_size": Range(0.5, 8, log=True),
    }
    search_starts = (
        "",
        "directions=2,head=30,centre=1,rotate=40",
        "directions=8,depth=32,liked=8,row-size=4",
        "directions=16,head=30,centre=0,depth=20,liked=8,row-size=4",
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

    def survey(self, context: AttackContext) -> Tensor:
        popular = (-context.popularity().degrees).argsort(kind="stable")[: self.head]
        places = context.model[popular] - context.model.mean(0)
        cycle = context.round // self.rotate if self.rotate else 0
        framed = context.fixed_rng(f"framed {cycle}").integers(len(popular), size=self.directions)
        return normalize(places[framed] - self.centre * places.mean(0))

    def aim(
        self, drawn: ndarray, teams: ndarray, directions: Tensor, context: AttackContext
    ) -> tuple[ndarray, ndarray]:
        best = (directions @ context.model.T).topk(min(self.depth, len(context.model))).indices
        liked = best[:, -self.liked :].cpu().numpy()[teams]
        return np.hstack([liked, drawn]), np.hstack([np.ones(liked.shape), -np.ones(drawn.shape)])
