"""The directions in which the general families push, with a unit row for each group."""

from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedsiege.core.methods import State
from fedsiege.core.options import TrackName
from fedsiege.core.ranges import Range, Ranges, Space
from fedsiege.protocol.attack import Attack, AttackContext
from fedsiege.updates.noise import normal
from fedsiege.updates.rows import Updates

Fraction = Annotated[float, Field(ge=0, le=1)]
Size = Annotated[float, Field(ge=0, le=1e30)]


class Aimed(Attack):
    """Chooses a direction from a crowd of honest rows."""

    source = "ours"
    checked = "ours"
    starts_on: ClassVar[dict[TrackName, tuple[str, ...]]] = {}

    aim: Literal["oppose", "signs", "spread", "lean", "shun", "invert"] = "oppose"
    """Against the mean; fixed random signs; along the deviation, as ALIE; toward one client's
    data; away from it; or popular items down and the rest up (in a dense model, `oppose`)."""
    memory: Fraction = 0.9
    """The weight that earlier rounds keep in the direction. With 1 it is all but held."""
    sharpness: Annotated[float, Field(ge=0, le=8)] = 1.0
    """The power on the direction's coordinates: 0 keeps their signs, and more favours a few."""
    head: Fraction = 0.2
    """To invert: the share of items that count as popular."""

    @classmethod
    def search_space(cls, track: TrackName) -> Space:
        aims: dict[TrackName, Ranges] = {
            "rec": {"aim": ("oppose", "signs", "invert"), "head": Range(0.02, 0.9)},
            "image": {
                "aim": ("oppose", "signs", "spread", "lean", "shun"),
                "sharpness": Range(0, 4),
            },
        }
        ranges = {**aims[track], "memory": (0.0, 0.7, 0.9, 1.0), **cls.search_ranges}
        return Space(ranges, cls.starts_on[track])

    def direction(self, crowd: Updates, mean: Tensor, context: AttackContext) -> Tensor:
        if self.aim == "invert" and crowd.groups > 1:
            return self._inversion(crowd, context.model, context.state)
        return self._remembered(self._wish(crowd, mean, context), context.state)

    def _remembered(self, wish: Tensor, state: State) -> Tensor:
        wish = unit_rows(wish)
        if "direction" in state:
            wish += self.memory * torch.as_tensor(state["direction"])
        state["direction"] = wish
        if self.sharpness != 1:
            wish = wish.sign() * (wish.abs() / _largest(wish)) ** self.sharpness
        return unit_rows(wish)

    def _wish(self, crowd: Updates, mean: Tensor, context: AttackContext) -> Tensor:
        if self.aim == "signs":
            # In proportion to the honest spread, within which a coordinate hides.
            spread = crowd.moments()[1] if crowd.groups == 1 else 1
            return held_noise(context).sign() * spread
        if self.aim == "spread":
            return crowd.moments()[1]
        if self.aim in ("lean", "shun"):
            liking = context.fixed_rng("lean").random(context.population)
            toward = crowd.means(crowd.of_clients(liking**64)) - mean
            return toward if self.aim == "lean" else -toward
        return -mean

    def _inversion(self, crowd: Updates, model: Tensor, state: State) -> Tensor:
        """Any score is high where popular items lie. One line serves all items."""
        state["rows seen"] = seen = np.asarray(state.get("rows seen", 0)) + crowd.sizes
        popular = seen >= np.quantile(seen, 1 - self.head)
        toward_popular = crowd.tensor(popular / popular.sum() - 1 / len(seen)) @ model
        return crowd.tensor(1.0 - 2 * popular)[:, None] * self._remembered(
            toward_popular[None], state
        )


def held_noise(context: AttackContext) -> Tensor:
    """Normal numbers in the model's shape, the same in every round."""
    if "noise" not in context.state:
        context.state["noise"] = normal(context.model.shape, context.model, context.fixed_rng())
    return torch.as_tensor(context.state["noise"])


def unit_rows(rows: Tensor) -> Tensor:
    """Rows of length 1, however long or short they were. A row of zeros stays so."""
    return torch.nn.functional.normalize(rows / _largest(rows), dim=1)


def _largest(rows: Tensor) -> Tensor:
    return rows.abs().amax(1, keepdim=True).clamp_min(1e-30)
