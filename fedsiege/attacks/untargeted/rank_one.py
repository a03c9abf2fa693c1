"""`rank-one` (ours): displace what users like with decoys, by uploads of an honest shape."""

from typing import ClassVar, Literal

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.attacks.adaptive.aims import Fraction
from fedsiege.attacks.adaptive.along_axes import RankOneOppose, RankOneScramble
from fedsiege.attacks.adaptive.posing import Few, Posing, PosingAsUsers
from fedsiege.core.ranges import Range, Ranges
from fedsiege.protocol.attack import AttackContext
from fedsiege.updates.rows import Updates

_OTHER_GOALS = {"oppose": RankOneOppose, "scramble": RankOneScramble}
# A defense that watches items may remember a decoy for about this many rounds.
_SUSPECT_FOR = 30


class RankOne(PosingAsUsers):
    """Pose as real users, lift many decoys into their top ten, and push other items down."""

    search_ranges: ClassVar[Ranges] = {
        **Posing.search_ranges,
        "decoys": Range(4, 320, log=True),
        "skip": (0.0, 0.01, 0.03, 0.12, 0.5),
        "rotate": (0, 10, 50),
        "sprint": (0.3, 1.0),
    }
    search_starts = (
        "",
        "directions=16,decoys=40,skip=0.01,row-size=2,upload-size=6,honest-share=0",
        "directions=2,decoys=40,skip=0.12,rotate=50,row-size=4,upload-size=0,honest-share=0",
        "directions=10,rotate=50,upload-size=0,row-size=4,honest-share=0,decoys=40,skip=0.12",
        "directions=1,decoys=12,skip=0.5,row-size=8,upload-size=0,swerve=0,honest-share=0",
        "directions=4,decoys=10,skip=0.5,row-size=3,upload-size=0.1,honest-share=0",
        "directions=1,decoys=20,rotate=10,sprint=0.3,row-size=16,upload-size=0.1,honest-share=0",
        "directions=8,decoys=10,skip=0.01,rotate=10,sprint=0.3,row-size=30,upload-size=0,swerve=0,"
        "honest-share=0",
        "directions=28,decoys=4,skip=0.01,row-size=44,upload-size=6,honest-share=0",
        "directions=28,decoys=100,skip=0.01,row-size=4,upload-size=6,honest-share=0,swerve=0",
        "directions=10,decoys=40,skip=0.12,rotate=10,row-size=4,upload-size=0,honest-share=0,"
        "ballast=16",
        "directions=2,decoys=1,skip=0.5,focus=3,upload-size=0.5,row-size=3,swerve=0,honest-share=0,"
        "ballast=16",
        "rotate=10,decoys=7,ballast=16",
        "directions=2,rotate=50,sprint=0.3,row-size=202,decoys=5",
    )

    goal: Literal["displace", "oppose", "scramble"] = "displace"
    """`oppose` and `scramble` make it `rank-one-oppose` and `rank-one-scramble`."""
    decoys: Few = 160
    """The items lifted per direction."""
    skip: Fraction = 0.03
    """The share of items, from the most popular, that are too good to be decoys."""

    def forge(self, context: AttackContext) -> Updates:
        if other := _OTHER_GOALS.get(self.goal):
            given = {name: getattr(self, name) for name in Posing.model_fields}
            return other(**given).forge(context)
        return super().forge(context)

    def aim(
        self, drawn: ndarray, teams: ndarray, directions: Tensor, context: AttackContext
    ) -> tuple[ndarray, ndarray]:
        decoys = self._decoys(directions, context)[teams]
        return np.hstack([decoys, drawn]), np.hstack([np.ones(decoys.shape), -np.ones(drawn.shape)])

    def _decoys(self, directions: Tensor, context: AttackContext) -> ndarray:
        """Per direction, the allowed items that it already scores highest, least lately used."""
        state = context.state
        if "decoys" not in state or (self.rotate and self.turn(context) == self.start_of_sprint):
            by_popularity = context.popularity().ranked()
            pool = by_popularity[min(int(self.skip * len(by_popularity)), len(by_popularity) - 1) :]
            used = np.asarray(state.setdefault("used", np.full(len(by_popularity), -np.inf)))
            suspect = torch.from_numpy(context.round - used[pool] < _SUSPECT_FOR).to(directions)
            scores = self.scores(directions, pool, context) - 1e3 * suspect
            state["decoys"] = pool[scores.topk(min(self.decoys, len(pool))).indices.cpu().numpy()]
            used[state["decoys"]] = context.round
        return np.asarray(state["decoys"])
