"""The built-in models. Each takes the images' shape (channels, height, width) and the classes."""

from collections.abc import Callable
from itertools import pairwise
from math import prod

from torch import Tensor, nn

from fedsiege.core.memory import require_memory

Shape = tuple[int, int, int]


def logistic(shape: Shape, classes: int) -> nn.Module:
    """Multinomial logistic regression."""
    return nn.Sequential(*_dense(prod(shape), classes))


def mlp(shape: Shape, classes: int) -> nn.Module:
    """One hidden layer of 100 units."""
    return nn.Sequential(*_dense(prod(shape), 100, classes))


def lenet(shape: Shape, classes: int) -> nn.Module:
    """LeNet-5 (LeCun et al. 1998), with ReLU, max pooling and He's initial weights."""
    layers, features = _convolutions(shape, (6, 16), smallest=32)
    layers += _dense(features, 120, 84, classes)
    # From torch's smaller default weights, so narrow a network barely moves for many rounds.
    for layer in layers[:-1]:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(*layers)


def cnn(shape: Shape, classes: int) -> nn.Module:
    """Convolutions of 20 and 50 channels, and a hidden layer of 500 units."""
    layers, features = _convolutions(shape, (20, 50), smallest=16)
    return nn.Sequential(*layers, *_dense(features, 500, classes))


def resnet(shape: Shape, classes: int) -> nn.Module:
    """ResNet-20 (He et al. 2016), with group norm, which needs no statistics across clients."""
    layers, channels = [*_normed(shape[0], 16, 3, 1), nn.ReLU()], 16
    for width in (16, 16, 16, 32, 32, 32, 64, 64, 64):
        layers.append(Residual(channels, width))
        channels = width
    return nn.Sequential(*layers, _MeanOverPixels(), nn.Linear(channels, classes))


MODELS: dict[str, Callable[[Shape, int], nn.Module]] = {
    model.__name__: model for model in (logistic, mlp, lenet, cnn, resnet)
}


def _dense(*widths: int) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        work = f"training a layer of {inputs:,} x {outputs:,} weights"
        require_memory(16 * inputs * outputs, work, "use smaller images, or the resnet")
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return layers[:-1]


def _convolutions(
    shape: Shape, widths: tuple[int, ...], smallest: int
) -> tuple[list[nn.Module], int]:
    """The layers and their number of outputs. Images are padded to `smallest` pixels a side."""
    channels, *sides = shape
    padding = [max(0, smallest - side + 1) // 2 for side in sides]
    layers: list[nn.Module] = []
    for width in widths:
        convolution = nn.Conv2d(channels, width, 5, padding=(padding[0], padding[1]))
        # Pooling and ReLU commute, and this order leaves a quarter of the work.
        layers += [convolution, nn.MaxPool2d(2), nn.ReLU()]
        sides = [(side + 2 * pad - 4) // 2 for side, pad in zip(sides, padding, strict=True)]
        channels, padding = width, [0, 0]
    return layers, channels * prod(sides)


def _normed(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return [convolution, nn.GroupNorm(4, outputs)]


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        first, second = _normed(inputs, outputs, 3, stride), _normed(outputs, outputs, 3, 1)
        self.body = nn.Sequential(*first, nn.ReLU(), *second)
        self.shortcut = nn.Sequential(*(_normed(inputs, outputs, 1, stride) if stride > 1 else []))

    def forward(self, images: Tensor) -> Tensor:
        return (self.body(images) + self.shortcut(images)).relu()


class _MeanOverPixels(nn.Module):
    """Unlike adaptive pooling, its gradient is deterministic on a GPU."""

    def forward(self, images: Tensor) -> Tensor:
        return images.mean((2, 3))
