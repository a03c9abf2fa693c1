"""Normalisation, by a batch's own statistics or by stored ones."""

import torch

from fedsiege.image_fl.kernels import norms
from fedsiege.image_fl.kernels.tiles import LINE
from fedsiege.image_fl.stages.base import Stage, Step, Wires
from fedsiege.updates.buffers import aligned_zeros


class Norm(Stage):
    """Its weights are gains and shifts, gains alone, or none. Runs take them in turn."""

    may_share_pushes = True

    def __init__(self, wires: Wires, sets: int, runs: int, across: bool, epsilon: float) -> None:
        super().__init__(wires)
        self.across, self.epsilon, groups = across, epsilon, len(self.inputs)
        below = self.pushes if self.input_pushes is None else self.input_pushes
        self.x, self.y, self.above, self.below = (
            numbers.reshape(groups, sets, runs, -1, LINE)
            for numbers in (self.inputs, self.outputs, self.pushes, below)
        )
        self.statistics = tuple(aligned_zeros(2, sets, groups * LINE))
        self.affine, self.steps = aligned_zeros(2, 2, sets * runs)
        self.affine[0] = 1
        kinds, width = self.weights.shape
        turns = kinds, sets * runs // max(width, 1), width
        self.copies, self.their_steps = (
            a[:kinds].reshape(turns) for a in (self.affine, self.steps)
        )

    def forward(self, step: Step) -> None:
        self.copies[:] = self.weights[:, None]
        given = self.x[: step.groups], step.images, self.across, self.epsilon
        norms.forward(*given, self.affine, *self.statistics, self.y)

    def backward(self, step: Step) -> None:
        given = self.x[: step.groups], step.images, self.across, self.affine
        norms.backward(*given, *self.statistics, self.above, self.steps, self.below)
        self.weights += self.their_steps.sum(1)


class StoredNorm(Stage):
    """Batch norm in evaluation. Its weights are means and variances, then any gains and shifts."""

    may_overwrite = True

    def __init__(self, wires: Wires, epsilon: float) -> None:
        super().__init__(wires)
        self.epsilon = epsilon

    def forward(self, step: Step) -> None:
        mean, variance, *affine = torch.from_numpy(self.weights[:, :, None])
        gain = (affine[0] if affine else 1) * (variance + self.epsilon).rsqrt()
        shift = (affine[1] if len(affine) == 2 else 0) - mean * gain
        shape = step.groups, len(mean), -1
        x, y = (torch.from_numpy(a[: step.groups]).view(shape) for a in (self.inputs, self.outputs))
        torch.mul(x, gain, out=y).add_(shift)
