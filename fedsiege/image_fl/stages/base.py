"""What every stage is given."""

from typing import ClassVar, NamedTuple

from numpy import ndarray

from fedsiege.image_fl.kernels.tiles import LINE


class Step(NamedTuple):
    images: int
    groups: int
    seed: int


class Wires(NamedTuple):
    """A stage's memory. All but the weights are groups x an image's numbers x images."""

    inputs: list[ndarray]
    input_pushes: list[ndarray]
    """The stage overwrites these. There are none if no weights lie below it."""
    outputs: ndarray
    pushes: ndarray
    weights: ndarray


class Stage:
    is_matrix: ClassVar[bool] = False
    """Whether its weights are a padded matrix with a bias, or else a row for each tensor."""
    may_overwrite: ClassVar[bool] = False
    """Whether its outputs may be its inputs."""
    may_share_pushes: ClassVar[bool] = False
    """Whether its pushes may be those of its inputs."""
    reads_outputs: ClassVar[bool] = False
    """Whether it relies on no later stage overwriting its outputs."""

    def __init__(self, wires: Wires) -> None:
        self.wires = wires
        self.inputs, self.outputs, self.pushes = wires.inputs[0], wires.outputs, wires.pushes
        self.input_pushes = wires.input_pushes[0] if wires.input_pushes else None
        self.weights = wires.weights

    def forward(self, step: Step) -> None:
        raise NotImplementedError

    def backward(self, step: Step) -> None:
        """Hand the pushes down, and then move the weights."""
        raise NotImplementedError


def groups_of(images: int) -> int:
    return -(-images // LINE)
