"""How an attack changes its clients' local training, on the image track.

Images are standardised, N x C x H x W. A class is a label's rank among the data's labels, from 0.
Weights and gradients are flat vectors, laid out as the model's row is.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

from torch import Tensor

from fedsiege.core.errors import InputError
from fedsiege.core.methods import Need, State
from fedsiege.protocol.attack import Attack, AttackContext, Knowledge
from fedsiege.protocol.network import NetworkView

Batch = tuple[Tensor, Tensor]
"""Images and their classes."""


class ImageFacts(NamedTuple):
    """What everyone knows about the data."""

    shape: tuple[int, ...]
    """Channels, height and width."""
    labels: tuple[int | str, ...]
    """By class."""
    darkest: Tensor
    """Per channel, as C x 1 x 1."""
    brightest: Tensor
    """The highest pixel value per channel, as C x 1 x 1."""

    def class_of(self, label: int | str) -> int:
        """The class with this label. Where no label is a number, a number is the class itself."""
        names = list(map(str, self.labels))
        if str(label) in names:
            return names.index(str(label))
        numbered = any(name.lstrip("-").isdecimal() for name in names)
        if not numbered and isinstance(label, int) and 0 <= label < len(names):
            return label
        shown = names if len(names) <= 10 else [*names[:3], "...", names[-1]]
        raise InputError(f"{label!r} is not a class; the labels are {', '.join(shown)}")


@dataclass(frozen=True, kw_only=True)
class LocalTraining:
    """One client's training in one round. What is left as None is as an honest client has it.

    A client that gives any function here is trained by plain autograd. Different clients'
    functions may run at once, so they should change nothing outside themselves.
    """

    data: Batch | None = None
    """In place of its own."""
    steps: int | None = None
    """How many batches it trains on."""
    rate: float | Callable[[int], float] | None = None
    """A number, or a function of the step, which counts from 0."""
    momentum: float | None = None
    """In place of `--local-momentum`."""
    weight_decay: float | None = None
    """In place of `--weight-decay`."""
    proximal: float | None = None
    """In place of `--proximal`."""
    each_batch: Callable[[Tensor, Tensor], Batch] | None = None
    """From a batch's images and classes to those that the step trains on."""
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    """From the cross-entropy and the local weights to the loss."""
    gradient: Callable[[Tensor], Tensor] | None = None
    """From the loss's gradient to the one that SGD is given."""
    after_step: Callable[[Tensor], Tensor] | None = None
    """From the local weights after a step to those that training goes on from."""

    @property
    def has_functions(self) -> bool:
        return any(map(callable, vars(self).values()))


class Gradients(NamedTuple):
    """Of a batch's mean cross-entropy."""

    weights: Tensor
    """By the flat weights."""
    images: Tensor
    """By the images."""


class Client(Protocol):
    """One attacker in one round."""

    id: int
    """Its client id."""
    place: int
    """Its index in `context.all_attackers`."""
    facts: ImageFacts
    """What everyone knows about the data."""
    network: NetworkView
    """The model's layout, and a way to run it."""
    steps: int
    """How many it would take if it were honest."""
    batch_size: int
    """Images per local step."""
    rate: float
    """The step size that it would use if it were honest."""

    @property
    def data(self) -> Batch:
        """A copy of its own images and classes, after `poison_images`."""

    def accuracy(self, weights: Tensor, images: Tensor, classes: Tensor) -> float:
        """The share of these images that the model with these weights puts in these classes."""

    def gradients_at(
        self, weights: Tensor, *, training: bool = False
    ) -> Callable[[Tensor, Tensor], Gradients]:
        """A function of images and classes, for the model with these weights, in that mode."""

    def train(self, training: LocalTraining) -> Tensor:
        """The weights that this training of the global model would end in. Nothing is sent."""


class TrainingAttack(Attack):
    """An attack that decides how its clients train. `context.own()` gives their updates."""

    knows: ClassVar[tuple[Knowledge, ...]] = (Knowledge.OWN_DATA,)
    needs: ClassVar[tuple[Need, ...]] = (Need.PIXELS,)

    @classmethod
    def has_trigger(cls) -> bool:
        return cls.triggered_test is not TrainingAttack.triggered_test or super().has_trigger()

    def slip(self) -> str | None:
        inherited = "forge", "poison_images", "backdoor_test"
        if lack := self._lacks(TrainingAttack, "local_training", "triggered_test", *inherited):
            return lack
        if isinstance(self.knows, Collection) and Knowledge.OWN_DATA in self.knows:
            return None
        return "trains, so its `knows` must be a tuple with Knowledge.OWN_DATA"

    def for_data(self, facts: ImageFacts) -> Self:
        """The attack whose hooks are called. This runs before any training, and may refuse."""
        return self

    def local_training(self, client: Client, context: AttackContext) -> LocalTraining:
        """How this attacker trains in this round. It is called for each in turn, by id."""
        return LocalTraining()

    def triggered_test(
        self, images: Tensor, classes: Tensor, facts: ImageFacts, state: State
    ) -> Batch | None:
        """As `backdoor_test`, for a trigger that may be in `state`, which starts empty."""
        return self.backdoor_test(images, classes, len(facts.labels), facts.brightest.flatten())
