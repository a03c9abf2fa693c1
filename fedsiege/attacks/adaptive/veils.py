"""Changes to a shift's direction that keep simple statistics of a row as they would honestly be."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from fedsiege.attacks.adaptive.aims import unit_rows
from fedsiege.protocol.attack import Attack, AttackContext
from fedsiege.updates.inputs import Layer, busiest_inputs
from fedsiege.updates.rows import Updates

_MODEL_MEMORY = 0.8


class Veiled(Attack):
    """For an attack that shifts rows along one direction."""

    sidestep: bool = False
    """Shift only at right angles to the honest mean and to the way that the model has moved."""
    loudness: Annotated[float, Field(ge=0, le=4)] = 0.0
    """Multiply each coordinate of the direction by the honest spread there, to this power."""

    familiar: Annotated[int, Field(ge=0, le=1000)] = 0
    """In an image model's widest layer, be honest outside this many of the busiest inputs."""

    def familiarised(self, rows: Updates, crowd: Updates, context: AttackContext) -> Updates:
        layer = Layer.widest(context.network.tensors if context.network else {})
        if not (self.familiar and layer and len(crowd)):
            return rows
        inputs = busiest_inputs(crowd, layer, self.familiar, context.state, context.rng("inputs"))
        values = rows.rows()
        cover = layer.of(crowd.values)[context.rng("cover").choice(crowd.source, len(values))]
        layer.of(values).copy_(cover + (layer.of(values) - cover) @ inputs @ inputs.T)
        return rows.with_rows(values)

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
