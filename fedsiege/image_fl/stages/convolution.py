"""Convolutions, and the tables that tell the kernels where each finds its inputs."""

from math import prod
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fedsiege.image_fl.kernels import convolution
from fedsiege.image_fl.kernels.tiles import LINE, TILE, round_up
from fedsiege.image_fl.stages.base import Stage, Step, Wires
from fedsiege.updates.buffers import aligned_zeros

# Windows whose share of a step is summed at once, so that their pixels stay in the cache.
_WINDOWS_AT_ONCE = 32


class Axis(NamedTuple):
    """How a filter or a pooling window slides along the height or the width."""

    inputs: int
    outputs: int
    size: int
    stride: int
    padding: int
    """Before the first input."""
    dilation: int

    @property
    def padded(self) -> int:
        reach = (self.outputs - 1) * self.stride + (self.size - 1) * self.dilation + 1
        return max(reach, self.padding + self.inputs)


class Convolution(Stage):
    """It keeps a padded copy of its inputs, which a channel of ones and one of zeros follow."""

    is_matrix = True

    def __init__(self, wires: Wires, axes: tuple[Axis, Axis], biased: bool) -> None:
        super().__init__(wires)
        (down, across), groups = axes, len(self.inputs)
        channels = self.inputs.shape[1] // (down.inputs * across.inputs)
        padded = channels + 2, down.padded, across.padded
        grid = np.arange(prod(padded)).reshape(padded)
        inside = np.s_[:-2], *(np.s_[axis.padding : axis.padding + axis.inputs] for axis in axes)
        ones, zeros = grid[-2:, 0, 0]
        filters = grid[:-2, :: down.dilation, :: across.dilation][:, : down.size, : across.size]
        taps = np.append(filters, [ones] if biased else np.empty(0, int))
        self.taps = np.append(taps, np.full(-len(taps) % TILE, zeros))
        corners = grid[0, :: down.stride, :: across.stride][: down.outputs, : across.outputs]
        self.origins, self.pixels = self._windows(corners)
        self.channels = self.outputs.shape[1] // self.pixels

        self.padded = aligned_zeros(groups, grid.size, LINE)
        self.padded[:, ones:zeros] = 1
        self.inside = self.padded.reshape(groups, *padded, LINE)[:, *inside]
        self.padded_pushes = aligned_zeros(grid.size, LINE)
        self.inside_pushes = self.padded_pushes.reshape(*padded, LINE)[inside]
        # An odd pitch keeps the channels of a pixel out of each other's cache sets.
        self.pitch = self.origins.size + 1
        self.spread = aligned_zeros(len(self.weights) * self.pitch, LINE)
        self.stepped = aligned_zeros(*self.weights.shape)
        self.at_once = _WINDOWS_AT_ONCE

    def forward(self, step: Step) -> None:
        outputs = self.outputs.reshape(-1, self.channels, self.pixels, LINE)
        convolution.forward(self._pad(step), self.origins, self.taps, self.weights, outputs)

    def backward(self, step: Step) -> None:
        self.stepped[:] = self.weights
        for g in range(step.groups):
            self._spread(g)
            for p in range(0, len(self.origins), self.at_once):
                part = self.spread[4 * p :], self.pitch, self.origins[p : p + self.at_once]
                convolution.add_step(*part, self.taps, self.padded[g], self.stepped)
            if self.input_pushes is not None:
                whole = self.spread, self.pitch, self.origins, self.taps
                convolution.push_inputs(*whole, self.weights, self.padded_pushes)
                self.input_pushes[g].reshape(self.inside_pushes.shape)[:] = self.inside_pushes
        self.weights[:] = self.stepped

    def _windows(self, corners: ndarray) -> tuple[ndarray, int]:
        """The pixels' origins in fours, and how many outputs a channel has."""
        return np.resize(corners, round_up(corners.size, 4)).reshape(-1, 4), corners.size

    def _pad(self, step: Step) -> ndarray:
        inside = self.inside[: step.groups]
        inside[:] = self.inputs[: step.groups].reshape(inside.shape)
        return self.padded[: step.groups]

    def _spread(self, g: int) -> None:
        spread = self.spread.reshape(-1, self.pitch, LINE)[: self.channels, : self.pixels]
        spread[:] = self.pushes[g].reshape(spread.shape)


class PooledConvolution(Convolution):
    """With 2 x 2 max pooling and ReLU, which spares writing three quarters of its outputs."""

    def __init__(self, wires: Wires, axes: tuple[Axis, Axis], biased: bool) -> None:
        super().__init__(wires, axes, biased)
        self.winners = aligned_zeros(*self.outputs.shape)
        self.at_once = len(self.origins)

    def forward(self, step: Step) -> None:
        reads = self._pad(step), self.origins, self.taps, self.weights
        convolution.forward_pooled(*reads, self.outputs, self.winners)

    def _windows(self, corners: ndarray) -> tuple[ndarray, int]:
        down, across = (side // 2 for side in corners.shape)
        windows = corners[: 2 * down, : 2 * across].reshape(down, 2, across, 2).swapaxes(1, 2)
        return windows.reshape(-1, 4).copy(), down * across

    def _spread(self, g: int) -> None:
        convolution.unpool(self.pushes[g], self.pixels, self.winners[g], self.spread, self.pitch)
