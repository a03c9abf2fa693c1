"""Stages that treat each number alone: activations, dropout, sums, products and joins."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.image_fl.kernels import dense, dropout
from fedsiege.image_fl.kernels.tiles import LINE
from fedsiege.image_fl.stages.base import Stage, Step, Wires

_aten = torch.ops.aten
_Work = Callable[..., object]
# From inputs x, outputs y, pushes p and settings: torch's own kernel, and that of its gradient.
ACTIVATIONS: dict[str, tuple[_Work, _Work]] = {
    "tanh": (
        lambda x, y: torch.tanh(x, out=y),
        lambda x, y, p, out: _aten.tanh_backward.grad_input(p, y, grad_input=out),
    ),
    "sigmoid": (
        lambda x, y: torch.sigmoid(x, out=y),
        lambda x, y, p, out: _aten.sigmoid_backward.grad_input(p, y, grad_input=out),
    ),
    "silu": (
        lambda x, y: _aten.silu.out(x, out=y),
        lambda x, y, p, out: _aten.silu_backward.grad_input(p, x, grad_input=out),
    ),
    "mish": (
        lambda x, y: _aten.mish.out(x, out=y),
        lambda x, y, p, out: out.copy_(_aten.mish_backward(p, x)),
    ),
    "hardswish": (
        lambda x, y: _aten.hardswish.out(x, out=y),
        lambda x, y, p, out: out.copy_(_aten.hardswish_backward(p, x)),
    ),
    "hardsigmoid": (
        lambda x, y: _aten.hardsigmoid.out(x, out=y),
        lambda x, y, p, out: _aten.hardsigmoid_backward.grad_input(p, x, grad_input=out),
    ),
    "gelu": (
        lambda x, y, how: _aten.gelu.out(x, approximate=how, out=y),
        lambda x, y, p, out, how: _aten.gelu_backward.grad_input(
            p, x, approximate=how, grad_input=out
        ),
    ),
    "leaky_relu": (
        lambda x, y, slope: _aten.leaky_relu.out(x, slope, out=y),
        lambda x, y, p, out, slope: _aten.leaky_relu_backward.grad_input(
            p, x, slope, False, grad_input=out
        ),
    ),
    "elu": (
        lambda x, y, *s: _aten.elu.out(x, *s, out=y),
        lambda x, y, p, out, *s: _aten.elu_backward.grad_input(p, *s, False, x, grad_input=out),
    ),
    "hardtanh": (
        lambda x, y, *s: _aten.hardtanh.out(x, *s, out=y),
        lambda x, y, p, out, *s: _aten.hardtanh_backward.grad_input(p, x, *s, grad_input=out),
    ),
    "softplus": (
        lambda x, y, *s: _aten.softplus.out(x, *s, out=y),
        lambda x, y, p, out, *s: _aten.softplus_backward.grad_input(p, x, *s, grad_input=out),
    ),
    "affine": (
        lambda x, y, factor, shift: torch.mul(x, factor, out=y).add_(shift),
        lambda x, y, p, out, factor, shift: torch.mul(p, factor, out=out),
    ),
}


class Activation(Stage):
    may_share_pushes = reads_outputs = True

    def __init__(self, wires: Wires, name: str, settings: tuple[Any, ...]) -> None:
        super().__init__(wires)
        (self.function, self.gradient), self.settings = ACTIVATIONS[name], settings
        numbers = self.inputs, self.outputs, self.pushes, *wires.input_pushes
        self.tensors = _as_tensors(numbers)

    def forward(self, step: Step) -> None:
        self.function(*self.tensors(step.groups)[:2], *self.settings)

    def backward(self, step: Step) -> None:
        self.gradient(*self.tensors(step.groups), *self.settings)


class Prelu(Stage):
    """Its weights are the slope below zero, of each channel or of all."""

    def __init__(self, wires: Wires) -> None:
        super().__init__(wires)
        self.slopes = torch.from_numpy(self.weights[0])
        numbers = self.inputs, self.outputs, self.pushes, *wires.input_pushes
        self.tensors = _as_tensors([a.reshape(len(a), len(self.slopes), -1) for a in numbers])

    def forward(self, step: Step) -> None:
        x, y, *_ = self.tensors(step.groups)
        y.copy_(torch.prelu(x, self.slopes))

    def backward(self, step: Step) -> None:
        x, _, pushes, *below = self.tensors(step.groups)
        for target in below:
            torch.where(x > 0, pushes, pushes * self.slopes[:, None], out=target)
        self.slopes += x.clamp(max=0).mul_(pushes).sum((0, 2))


class _Mask(Stage):
    """It multiplies the inputs, and then the pushes, by the same numbers."""

    may_overwrite = may_share_pushes = True

    def forward(self, step: Step) -> None:
        self._multiply(_moved(self.inputs, self.outputs, step), step)

    def backward(self, step: Step) -> None:
        assert self.input_pushes is not None
        self._multiply(_moved(self.pushes, self.input_pushes, step), step)

    def _multiply(self, numbers: ndarray, step: Step) -> None:
        raise NotImplementedError


class Relu(_Mask):
    """A mask that overwrites its outputs changes their signs only where no push comes back."""

    def _multiply(self, numbers: ndarray, step: Step) -> None:
        signs = self.outputs.reshape(len(self.outputs), -1)
        dense.keep_where_positive(signs, numbers.reshape(step.groups, -1), step.groups)


class Dropout(_Mask):
    def __init__(self, wires: Wires, layer: int, share: float, units: int) -> None:
        """An image has `units` parts, each kept or dropped whole: its numbers, or its channels."""
        super().__init__(wires)
        self.layer, self.share, self.units = layer, share, units

    def _multiply(self, numbers: ndarray, step: Step) -> None:
        if self.units == numbers.shape[1]:
            dropout.drop(numbers.reshape(-1), step.seed, self.layer, self.share)
        else:
            factors = dropout_factors(step.groups, self.units, step.seed, self.layer, self.share)
            planes = numbers.reshape(step.groups * self.units, -1, LINE)
            dropout.scale_planes(planes, factors.reshape(-1, LINE))


class Sum(Stage):
    def forward(self, step: Step) -> None:
        first, second = (numbers[: step.groups] for numbers in self.wires.inputs)
        np.add(first, second, out=self.outputs[: step.groups])

    def backward(self, step: Step) -> None:
        for below in self.wires.input_pushes:
            _moved(self.pushes, below, step)


class Product(Stage):
    """The second input has a number for each of the first one's, or for each of its channels."""

    def __init__(self, wires: Wires) -> None:
        super().__init__(wires)
        groups, units, _ = wires.inputs[1].shape
        numbers = *wires.inputs, self.outputs, self.pushes, *wires.input_pushes
        self.tensors = _as_tensors([part.reshape(groups, units, -1, LINE) for part in numbers])

    def forward(self, step: Step) -> None:
        first, second, outputs, *_ = self.tensors(step.groups)
        torch.mul(first, second, out=outputs)

    def backward(self, step: Step) -> None:
        first, second, _, pushes, to_first, to_second = self.tensors(step.groups)
        torch.sum(torch.mul(pushes, first, out=to_first), 2, keepdim=True, out=to_second)
        torch.mul(pushes, second, out=to_first)


class Pad(Stage):
    """Zeros around each channel. Nothing overwrites them."""

    reads_outputs = True

    def __init__(self, wires: Wires, shape: tuple[int, int], margins: tuple[int, ...]) -> None:
        super().__init__(wires)
        (height, width), (left, right, top, bottom) = shape, margins
        padded = len(self.inputs), -1, top + height + bottom, left + width + right, LINE
        self.inside, self.inside_pushes = (
            part.reshape(padded)[:, :, top : top + height, left : left + width]
            for part in (self.outputs, self.pushes)
        )

    def forward(self, step: Step) -> None:
        _moved(self.inputs.reshape(self.inside.shape), self.inside, step)

    def backward(self, step: Step) -> None:
        _moved(self.inside_pushes, self.wires.input_pushes[0].reshape(self.inside.shape), step)


class Join(Stage):
    """Its inputs' channels, one after another."""

    def forward(self, step: Step) -> None:
        parts = [numbers[: step.groups] for numbers in self.wires.inputs]
        np.concatenate(parts, 1, out=self.outputs[: step.groups])

    def backward(self, step: Step) -> None:
        first = 0
        for below in self.wires.input_pushes:
            _moved(self.pushes[:, first : (first := first + below.shape[1])], below, step)


def dropout_factors(groups: int, units: int, seed: int, layer: int, share: float) -> ndarray:
    """What a `Dropout` multiplies by, as groups x units x images."""
    factors = np.ones((groups, units, LINE), np.float32)
    dropout.drop(factors.reshape(-1), seed, layer, share)
    return factors


def _as_tensors(numbers: Sequence[ndarray]) -> Callable[[int], list[Tensor]]:
    """From a number of groups to that many of each array."""
    return cache(lambda groups: [torch.from_numpy(part[:groups]) for part in numbers])


def _moved(source: ndarray, target: ndarray, step: Step) -> ndarray:
    if source is not target:
        target[: step.groups] = source[: step.groups]
    return target[: step.groups]
