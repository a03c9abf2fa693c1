"""Rank-one uploads along the top eigenvectors of the honest aggregate (ours)."""

from typing import Annotated, ClassVar

import torch
from numpy import ndarray
from pydantic import Field
from torch import Tensor

from fedsiege.attacks.adaptive.posing import Posing
from fedsiege.core.ranges import Ranges
from fedsiege.protocol.attack import AttackContext
from fedsiege.updates.noise import normal


class AlongAxes(Posing):
    search_ranges: ClassVar[Ranges] = {**Posing.search_ranges, "inward": (1.0, 0.25, -0.01, -1.0)}

    inward: Annotated[float, Field(ge=-1e6, le=1e6)] = 1.0
    """The factor on pulls towards the mean item. Below 0 they are turned outward."""

    def wish(self, context: AttackContext) -> Tensor:
        """The way that each item should go."""
        raise NotImplementedError

    def survey(self, context: AttackContext) -> Tensor:
        step = context.honest().means()
        # On the CPU, since a GPU's solver may give an eigenvector the other sign.
        axes = torch.linalg.eigh((step.T @ step).nan_to_num(0, 0, 0).cpu()).eigenvectors.T.flip(0)
        return axes[: self.directions].contiguous().to(step)

    def item_count(self, wanted: int, context: AttackContext) -> int:
        return max(wanted, 1)

    def aim(
        self, drawn: ndarray, teams: ndarray, directions: Tensor, context: AttackContext
    ) -> tuple[ndarray, ndarray]:
        pulls = (self.wish(context) @ directions.T).sign()
        if self.inward != 1:
            places = (context.model - context.model.mean(0)) @ directions.T
            pulls = torch.where(pulls * places < 0, self.inward * pulls, pulls)
        return drawn, pulls.cpu().numpy()[drawn, teams[:, None]]


class RankOneOppose(AlongAxes):
    """Pull each item against the honest aggregate, with uploads of an honest shape."""

    search_starts = (
        "upload-size=1,focus=1,row-size=4,swerve=0,honest-share=0",
        "upload-size=0.4,focus=2,row-size=4,swerve=0,honest-share=0",
        "upload-size=0.4,focus=2,row-size=4,swerve=0,honest-share=0,inward=-0.01",
        "upload-size=3,focus=1,row-size=3,swerve=0,honest-share=0",
        "upload-size=6,focus=2,row-size=130,swerve=0,honest-share=0,inward=-1",
    )

    def wish(self, context: AttackContext) -> Tensor:
        return -context.honest().means()


class RankOneScramble(AlongAxes):
    """Pull each item a fixed random way, with uploads of an honest shape."""

    search_starts = (
        "directions=8,upload-size=1,row-size=8,swerve=0,honest-share=0",
        "upload-size=1,focus=1,row-size=18,swerve=0,honest-share=0",
    )

    def wish(self, context: AttackContext) -> Tensor:
        return normal(context.model.shape, context.model, context.fixed_rng("scramble"))
