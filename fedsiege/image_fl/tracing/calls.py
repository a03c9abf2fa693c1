"""The stage that does each of torch's calls.

A reader is given a call's result and then its arguments, under torch's names for them. Where it
raises, as it does on an argument that it does not know, the model is not compiled.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fedsiege.image_fl.stages.base import Stage
from fedsiege.image_fl.stages.convolution import Axis, Convolution
from fedsiege.image_fl.stages.linear import Linear
from fedsiege.image_fl.stages.norms import Norm, StoredNorm
from fedsiege.image_fl.stages.pointwise import (
    Activation,
    Dropout,
    Join,
    Pad,
    Prelu,
    Product,
    Relu,
    Sum,
)
from fedsiege.image_fl.stages.pooling import MaxPool, MeanPool, Sides


class Call(NamedTuple):
    stage: type[Stage] | None
    """None if the result is the input's numbers in the same order."""
    inputs: Sequence[Tensor]
    settings: dict[str, Any] = {}  # noqa: RUF012
    tensors: Sequence[Tensor] = ()
    """Its parameters and buffers."""


class Softmax(Stage):
    """It never runs: it must come last, where the loss and the scorer stand in for it."""


class NoStageError(Exception):
    """The kernels cannot do what the model does."""


Reader = Callable[..., Call]
READERS: dict[object, Reader] = {}


def require(condition: object) -> None:
    if not condition:
        raise NoStageError


def _reads(*names: str) -> Callable[[Reader], Reader]:
    """For the functions and methods of these names, and their forms that work in place."""

    def register(reader: Reader) -> Reader:
        for home in torch, functional, Tensor:
            for name in (*names, *(f"{name}_" for name in names)):
                if callable(function := getattr(home, name, None)):
                    READERS[function] = reader
        return reader

    return register


@_reads("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as")
@_reads("contiguous", "clone", "float", "to")
def _same(result: Tensor, input: Tensor, *_: Any, **__: Any) -> Call:
    require(result.numel() == input.numel())
    return Call(None, [input])


@_reads("linear")
def _linear(result: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Call:
    require(input.ndim == weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]))
    return Call(Linear, [input], {"biased": bias is not None}, _affine(weight, bias))


@_reads("conv2d")
def _convolution(
    result: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Call:
    require(groups == 1)
    size = weight.shape[2:]
    if isinstance(padding, str):
        reaches = zip(size, _pair(dilation), strict=True)
        padding = [(padding == "same") * gap * (side - 1) // 2 for side, gap in reaches]
    axes = _axes(result, input, size, stride, padding, dilation)
    settings = {"axes": axes, "biased": bias is not None}
    return Call(Convolution, [input], settings, _affine(weight, bias))


@_reads("max_pool2d")
def _max_pool(
    result: Tensor,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Call:
    axes = _axes(result, input, kernel_size, stride or kernel_size, padding, dilation)
    return _pool(MaxPool, input, [_sides(axis, 0) for axis in axes])


@_reads("avg_pool2d")
def _mean_pool(
    result: Tensor,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Call:
    require(divisor_override is None)
    axes = _axes(result, input, kernel_size, stride or kernel_size, padding, 1)
    counted = [_sides(axis, axis.padding * count_include_pad) for axis in axes]
    return _pool(MeanPool, input, [_sides(axis, 0) for axis in axes], counted)


@_reads("adaptive_avg_pool2d")
def _adaptive_mean_pool(result: Tensor, input: Tensor, output_size: Any) -> Call:
    sides = _even_sides(input, result.shape[2:])
    return _pool(MeanPool, input, sides, sides)


@_reads("adaptive_max_pool2d")
def _adaptive_max_pool(
    result: Tensor, input: Tensor, output_size: Any, return_indices: bool = False
) -> Call:
    return _pool(MaxPool, input, _even_sides(input, result.shape[2:]))


@_reads("mean")
def _mean(result: Tensor, input: Tensor, dim: Any, keepdim: bool = False) -> Call:
    """Over the last axes, as a pool over planes that are one pixel high."""
    axes = sorted(axis % input.ndim for axis in ([dim] if isinstance(dim, int) else dim))
    require(axes[0] > 0 and axes == list(range(axes[0], input.ndim)))
    planes = input.reshape(1, -1, 1, prod(input.shape[axes[0] :]))
    sides = _even_sides(planes, (1, 1))
    return _pool(MeanPool, planes, sides, sides)._replace(inputs=[input])


@_reads("batch_norm")
def _batch_norm(
    result: Tensor,
    input: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    *,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Call:
    if training:
        # No client's running statistics are ever read, so none are kept.
        require(not any(t is not None and t.requires_grad for t in (running_mean, running_var)))
        return _norm(input, input.shape[1], 1, weight, bias, eps, across=True)
    tensors = [running_mean, running_var, *_affine(weight, bias)]
    return Call(StoredNorm, [input], {"epsilon": float(eps)}, tensors)


@_reads("group_norm")
def _group_norm(
    result: Tensor, input: Tensor, num_groups: int, *, weight: Any, bias: Any, eps: float
) -> Call:
    return _norm(input, num_groups, input.shape[1] // num_groups, weight, bias, eps)


@_reads("instance_norm")
def _instance_norm(
    result: Tensor, input: Tensor, *, weight: Any, bias: Any, eps: float, **running: Any
) -> Call:
    require(running["use_input_stats"] and running["running_mean"] is None)
    return _norm(input, input.shape[1], 1, weight, bias, eps)


@_reads("layer_norm")
def _layer_norm(
    result: Tensor, input: Tensor, normalized_shape: Any, *, weight: Any, bias: Any, eps: float
) -> Call:
    require(len(normalized_shape) < input.ndim)
    runs = prod(normalized_shape)
    return _norm(input, prod(input.shape[1:]) // runs, runs, weight, bias, eps)


@_reads("relu")
def _relu(result: Tensor, input: Tensor, inplace: bool = False) -> Call:
    return Call(Relu, [input])


@_reads("prelu")
def _prelu(result: Tensor, input: Tensor, weight: Tensor) -> Call:
    return Call(Prelu, [input], tensors=[weight])


@_reads("pad")
def _pad(result: Tensor, input: Tensor, pad: Sequence[int], *, mode: str, value: Any) -> Call:
    require(input.ndim == len(pad) == 4 and min(pad) >= 0 and mode == "constant" and not value)
    return Call(Pad, [input], {"shape": tuple(input.shape[2:]), "margins": tuple(pad)})


def _activation(name: str, kernel: str, *fixed: float, **defaults: Any) -> None:
    """The kernel's settings are the call's, in the order of `defaults`, and then `fixed`."""

    @_reads(name)
    def read(
        result: Tensor, input: Tensor, *given: Any, inplace: bool = False, **named: Any
    ) -> Call:
        settings = defaults | dict(zip(defaults, given, strict=False)) | named
        require(len(settings) == len(defaults))
        return _activated(input, kernel, *settings.values(), *fixed)


for _name in "tanh", "sigmoid", "silu", "mish", "hardswish", "hardsigmoid":
    _activation(_name, _name)
_activation("gelu", "gelu", approximate="none")
_activation("leaky_relu", "leaky_relu", negative_slope=0.01)
_activation("softplus", "softplus", beta=1, threshold=20)
_activation("hardtanh", "hardtanh", min_val=-1, max_val=1)
_activation("relu6", "hardtanh", 0, 6)
_activation("elu", "elu", 1, 1, alpha=1)
_activation("selu", "elu", 1.6732632423543772, 1.0507009873554805, 1)
_activation("neg", "affine", -1, 0)


def _dropout(by_channel: bool) -> Reader:
    def read(result: Tensor, input: Tensor, *, p: float, training: bool, inplace: bool) -> Call:
        if not training or p == 0:
            return Call(None, [input])
        # On a matrix, torch drops single numbers in either kind.
        require(
            0 < p < 1 and input.numel() and (input.ndim in (2, 4) if by_channel else input.ndim)
        )
        units = input.shape[1] if by_channel else prod(input.shape[1:])
        return Call(Dropout, [input], {"share": float(p), "units": units})

    return read


DROPOUTS: dict[object, Reader] = {
    functional.dropout: _dropout(False),
    functional.dropout2d: _dropout(True),
}
READERS.update(DROPOUTS)


@_reads("add")
def _add(result: Tensor, input: Tensor, other: Any) -> Call:
    if not isinstance(other, Tensor):
        return _activated(input, "affine", 1, other)
    require(input.shape == other.shape)
    return Call(Sum, [input, other])


@_reads("sub")
def _subtract(result: Tensor, input: Tensor, other: float) -> Call:
    return _activated(input, "affine", 1, -other)


@_reads("mul")
def _multiply(result: Tensor, input: Tensor, other: Any) -> Call:
    if not isinstance(other, Tensor):
        return _activated(input, "affine", other, 0)
    whole, factors = (input, other) if input.shape == result.shape else (other, input)
    by_channel = *result.shape[:2], *[1] * (result.ndim - 2)
    require(whole.shape == result.shape and factors.shape in (result.shape, by_channel))
    return Call(Product, [whole, factors])


@_reads("div")
def _divide(result: Tensor, input: Tensor, other: float) -> Call:
    return _activated(input, "affine", 1 / other, 0)


@_reads("cat", "concat")
def _join(result: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> Call:
    require(dim % result.ndim == 1)
    return Call(Join, tensors)


def _softmax(logarithm: bool) -> Reader:
    def read(
        result: Tensor, input: Tensor, dim: Any = None, *, _stacklevel: int = 0, dtype: Any = None
    ) -> Call:
        require(input.ndim == 2 and dim in (None, 1, -1))
        return Call(Softmax, [input], {"logarithm": logarithm})

    return read


_reads("softmax")(_softmax(False))
_reads("log_softmax")(_softmax(True))


def _affine(weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
    require(weight is not None or bias is None)
    return [tensor for tensor in (weight, bias) if tensor is not None]


def _activated(input: Tensor, name: str, *settings: Any) -> Call:
    require(all(isinstance(setting, int | float | str) for setting in settings))
    return Call(Activation, [input], {"name": name, "settings": settings})


def _norm(
    input: Tensor, sets: int, runs: int, weight: Any, bias: Any, eps: float, across: bool = False
) -> Call:
    settings = {"sets": sets, "runs": runs, "across": across, "epsilon": float(eps)}
    return Call(Norm, [input], settings, _affine(weight, bias))


def _pair(sizes: Any) -> list[int]:
    sizes = [int(size) for size in (sizes if isinstance(sizes, Sequence) else [sizes])]
    return sizes * (2 // len(sizes))


def _axes(result: Tensor, input: Tensor, *settings: Any) -> tuple[Axis, ...]:
    require(input.ndim == 4)
    return tuple(map(Axis, input.shape[2:], result.shape[2:], *map(_pair, settings)))


def _sides(axis: Axis, margin: int) -> Sides:
    """Each window's places that lie within `margin` of the inputs."""
    starts = [k * axis.stride - axis.padding for k in range(axis.outputs)]
    windows = (range(start, start + axis.size * axis.dilation, axis.dilation) for start in starts)
    return tuple(tuple(i for i in w if -margin <= i < axis.inputs + margin) for w in windows)


def _even_sides(input: Tensor, outputs: Sequence[int]) -> list[Sides]:
    require(input.ndim == 4)
    return [
        tuple(tuple(range(k * side // parts, -(-(k + 1) * side // parts))) for k in range(parts))
        for side, parts in zip(input.shape[2:], outputs, strict=True)
    ]


def _pool(
    stage: type[Stage], input: Tensor, sides: list[Sides], counted: Sequence[Sides] = ()
) -> Call:
    require(all(map(all, sides)))
    settings = {"shape": tuple(input.shape[2:]), "sides": tuple(sides)}
    counts = {"counts": tuple(tuple(map(len, axis)) for axis in counted)} if counted else {}
    return Call(stage, [input], settings | counts)
