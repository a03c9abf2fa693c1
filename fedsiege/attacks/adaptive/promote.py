"""Promotion with uploads of an honest shape (ours)."""

from typing import ClassVar

import numpy as np
from numpy import ndarray
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize

from fedsiege.attacks.adaptive.aims import Fraction
from fedsiege.attacks.adaptive.posing import Few, PosingAsUsers
from fedsiege.core.ranges import Range, Ranges
from fedsiege.protocol.attack import AttackContext


class RankOnePromote(PosingAsUsers):
    """Pose as real users who like the targets, among popular items that serve as cover."""

    promotes = True
    search_ranges: ClassVar[Ranges] = {
        "directions": Range(1, 16, log=True),
        "upload_size": (0.0, 0.1, 0.5),
        "focus": (0.0, 1.0, 3.0),
        "row_size": Range(0.5, 300, log=True),
        "swerve": (0.0, 1.0, 2.0),
        "cover": Range(0.01, 3, log=True),
        "ballast": (0, 16),
        "sideways": (0.0, 0.8, 1.0),
    }
    search_starts = (
        "",
        "upload-size=0,ballast=16",
        "upload-size=0,ballast=16,row-size=0.9",
        "upload-size=0,ballast=16,sideways=0.8",
        "row-size=2,cover=1",
        "row-size=100,upload-size=0",
        "directions=4,swerve=1,row-size=30,cover=0.05",
        "row-size=30,cover=0.5,focus=0",
    )

    directions: Few = 1
    upload_size: NonNegativeFloat = 0.5
    focus: NonNegativeFloat = 3.0
    row_size: PositiveFloat = 8.0
    swerve: NonNegativeFloat = 0.0
    honest_share: Fraction = 0.0
    cover: NonNegativeFloat = 0.3
    """The pull on each drawn item, against that on a target."""
    sideways: Fraction = 0.0
    """How much of the targets' own place a direction leaves out. With 1 it only turns them."""

    def item_count(self, wanted: int, context: AttackContext) -> int:
        assert context.targets is not None
        room = (context.row_budget or len(context.model)) - len(context.targets) - self.ballast
        return max(min(wanted, room), 0)

    def aim(
        self, drawn: ndarray, teams: ndarray, directions: Tensor, context: AttackContext
    ) -> tuple[ndarray, ndarray]:
        assert context.targets is not None
        targets = np.tile(context.targets, (len(drawn), 1))
        pulls = np.ones(targets.shape), np.full(drawn.shape, self.cover)
        return np.hstack([targets, drawn]), np.hstack(pulls)

    def turned(
        self, directions: Tensor, teams: ndarray, items: ndarray, context: AttackContext
    ) -> Tensor | None:
        slopes = super().turned(directions, teams, items, context)
        if not self.sideways:
            return slopes
        aims = directions[teams] if slopes is None else slopes
        outward = normalize(context.model[context.targets].mean(0) - context.model.mean(0), dim=0)
        return normalize(aims - self.sideways * (aims @ outward)[:, None] * outward)
