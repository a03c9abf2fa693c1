"""Changes to a shift's direction that keep simple statistics of a row as they would honestly be."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from fedsiege.attacks.adaptive.aims import unit_rows
from fedsiege.protocol.attack import Attack, AttackContext
from fedsiege.updates.rows import Updates

_MODEL_MEMORY = 0.8


class Veiled(Attack):
    """For an attack that shifts rows along one direction."""

    sidestep: bool = False
    """Shift only at right angles to the honest mean and to the way that the model has moved."""
    loudness: Annotated[float, Field(ge=0, le=4)] = 0.0
    """Multiply each coordinate of the direction by the honest spread there, to this power."""

    def veiled(self, direction: Tensor, crowd: Updates, context: AttackContext) -> Tensor:
        if not (self.sidestep or self.loudness):
            return direction
        mean, spread = crowd.moments()
        direction = unit_rows(direction * unit_rows(spread) ** self.loudness)
        if self.sidestep:
            earlier = torch.as_tensor(context.state.get("earlier model", context.model))
            context.state["earlier model"] = context.model.lerp(earlier, _MODEL_MEMORY)
            ahead = unit_rows(mean)
            aside = unit_rows(_without(context.model - earlier, ahead))
            direction = unit_rows(_without(_without(direction, ahead), aside))
        return direction


def _without(rows: Tensor, units: Tensor) -> Tensor:
    return rows - units * (rows * units).sum(1, keepdim=True)
