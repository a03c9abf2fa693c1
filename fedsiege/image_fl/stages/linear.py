"""A dense layer that something other than ReLU and dense layers follows."""

import numpy as np

from fedsiege.image_fl.batches import read_only
from fedsiege.image_fl.kernels import dense
from fedsiege.image_fl.kernels.groups import from_groups, to_groups
from fedsiege.image_fl.kernels.tiles import LINE, TILE, round_up
from fedsiege.image_fl.stages.base import Stage, Step, Wires
from fedsiege.updates.buffers import aligned_zeros


class Linear(Stage):
    """It works on a row for each image, since a step sums over the images."""

    is_matrix = True

    def __init__(self, wires: Wires, biased: bool) -> None:
        super().__init__(wires)
        room, (outputs, inputs) = len(self.inputs) * LINE, self.weights.shape
        self.biased, self.each = biased, np.arange(room)
        self.x, self.below = aligned_zeros(2, room, inputs)
        self.y, self.above = aligned_zeros(2, room, round_up(outputs, LINE))
        self.results = read_only(self.y), read_only(self.below)

    def forward(self, step: Step) -> None:
        x = self.x[: step.images]
        from_groups(self.inputs, x)
        x[:, self.inputs.shape[1]] = self.biased
        dense.products(self.x, step.images, self.weights, self.y)
        to_groups(self.results[0], self.each[: step.images], self.outputs[: step.groups])

    def backward(self, step: Step) -> None:
        images, rows = step.images, round_up(step.images, TILE)
        from_groups(self.pushes, self.above[:images])
        if self.input_pushes is not None:
            self.below[:rows] = 0
            dense.add_product(self.above[:rows, : len(self.weights)], self.weights, self.below)
            to_groups(self.results[1], self.each[:images], self.input_pushes[: step.groups])
        dense.add_product(self.above[:images, : len(self.weights)].T, self.x, self.weights)
