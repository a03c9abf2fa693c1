"""Pooling over any windows. Each side of a window is a range of the inputs along that axis."""

from itertools import product

import numpy as np
from numpy import ndarray

from fedsiege.image_fl.kernels import pooling
from fedsiege.image_fl.kernels.tiles import LINE
from fedsiege.image_fl.stages.base import Stage, Step, Wires

Sides = tuple[tuple[int, ...], ...]
"""For each output along an axis, the inputs that it covers."""


class _Pool(Stage):
    def __init__(self, wires: Wires, shape: tuple[int, int], sides: tuple[Sides, Sides]) -> None:
        super().__init__(wires)
        height, width = shape
        windows = [[y * width + x for y, x in product(*pair)] for pair in product(*sides)]
        self.windows = np.cumsum([0, *map(len, windows)]), np.concatenate(windows)
        self.channels = self.inputs.shape[1] // (height * width)

    def _planes(self, numbers: ndarray | None, step: Step) -> ndarray:
        assert numbers is not None
        return numbers[: step.groups].reshape(step.groups * self.channels, -1, LINE)


class MaxPool(_Pool):
    reads_outputs = True

    def forward(self, step: Step) -> None:
        inputs, outputs = self._planes(self.inputs, step), self._planes(self.outputs, step)
        pooling.maxima(inputs, *self.windows, outputs)

    def backward(self, step: Step) -> None:
        parts = self.inputs, self.outputs, self.pushes, self.input_pushes
        inputs, *others = (self._planes(part, step) for part in parts)
        pooling.push_maxima(inputs, *self.windows, *others)


class MeanPool(_Pool):
    def __init__(
        self,
        wires: Wires,
        shape: tuple[int, int],
        sides: tuple[Sides, Sides],
        counts: tuple[tuple[int, ...], tuple[int, ...]],
    ) -> None:
        """A window's sum is divided by the product of its sides' `counts`."""
        super().__init__(wires, shape, sides)
        self.shares = (1 / np.outer(*counts)).astype(np.float32).ravel()

    def forward(self, step: Step) -> None:
        inputs, outputs = self._planes(self.inputs, step), self._planes(self.outputs, step)
        pooling.means(inputs, *self.windows, self.shares, outputs)

    def backward(self, step: Step) -> None:
        above, below = self._planes(self.pushes, step), self._planes(self.input_pushes, step)
        pooling.push_means(above, *self.windows, self.shares, below)
