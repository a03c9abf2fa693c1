"""A torch module seen as one vector of trainable weights."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from math import prod
from typing import Any

import torch
from numpy import ndarray
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from fedsiege.core.devices import seeded
from fedsiege.core.errors import InputError
from fedsiege.core.seeds import draw_seed, generator
from fedsiege.image_fl.models import MODELS, Shape
from fedsiege.image_fl.modules import Attributes, duplicate, instantiate, trainable
from fedsiege.image_fl.outputs import Reading, are_probabilities, evaluation_place, training_place

EXAMPLES = 12


class Network:
    """A checked model on the CPU. Its buffers and frozen parameters are no part of the vector."""

    def __init__(
        self, model: Any, shape: Shape, classes: int, seed: int, examples: ndarray | None = None
    ) -> None:
        """`examples` are images to try the model on. By default they are noise."""
        self.shape, self.classes = shape, classes
        self.is_built_in = isinstance(model, str) and model in MODELS
        with seeded(draw_seed(generator(seed, "initial model"))), torch.enable_grad():
            self.module = instantiate(model, shape, classes)
            if examples is None:
                examples = generator(0, "examples").standard_normal((EXAMPLES, *shape), "float32")
            self.examples = torch.tensor(examples)[torch.arange(EXAMPLES) % len(examples)]
            if any(map(is_lazy, (*self.module.parameters(), *self.module.buffers()))):
                self.module.eval()
                with torch.no_grad():
                    self._try(self.module)
            # A model's own `train` may freeze layers, and may return nothing.
            self.module.train()
            self.shapes = {name: p.shape for name, p in trainable(self.module).items()}
            self.sizes = [shape.numel() for shape in self.shapes.values()]
            self.size = sum(self.sizes)
            if not self.size:
                raise InputError("the model has no trainable parameters")
            before = torch.get_rng_state()
            self._examine()
            self.draws_random = not torch.equal(before, torch.get_rng_state())

    def initial_weights(self) -> Tensor:
        return flattened(self.parameters(self.module)).detach()

    def parameters(self, module: nn.Module) -> list[Tensor]:
        """A copy's parameters that make up the vector."""
        return [p for name, p in module.named_parameters() if name in self.shapes]

    def split(self, weights: Tensor) -> dict[str, Tensor]:
        """Views of a vector, or of each row of a matrix, in the shapes of the parameters."""
        parts = zip(self.shapes.items(), weights.split(self.sizes, -1), strict=True)
        return {name: part.view(weights.shape[:-1] + shape) for (name, shape), part in parts}

    def training_bytes(self, batch: int) -> int:
        """About what one client's step needs: weights, gradients and activations."""
        return 12 * self.size + 2 * batch * self.image_bytes

    def copy(self, device: torch.device) -> nn.Module:
        """A new module in training mode."""
        module = duplicate(self.module).to(device)
        return _channels_last(module) if self._takes_channels_last else module

    def logits(self, module: nn.Module, output: Any) -> Tensor:
        return self.readings[module.training](output)

    def drawing(self, seed: int, device: torch.device) -> AbstractContextManager[None]:
        """Within this, a copy's random draws depend on `seed` alone."""
        return seeded(seed, device) if self.draws_random else nullcontext()

    @torch.no_grad()
    def load(self, module: nn.Module, weights: Tensor) -> None:
        """Give a copy these weights, and put its other tensors back as they began."""
        given = self.split(weights)
        for (name, p), initial in zip(
            module.named_parameters(), self.module.parameters(), strict=True
        ):
            p.copy_(given.get(name, initial))
        for buffer, first in zip(module.buffers(), self.module.buffers(), strict=True):
            buffer.copy_(first)

    def _examine(self) -> None:
        """Run copies in both modes, so that what cannot work fails now, and note their ways."""
        evaluated, trained = duplicate(self.module), duplicate(self.module)
        evaluated.eval()
        before = [Attributes(module) for module in (evaluated, trained)]
        output = self._try(evaluated)
        reading = Reading(evaluation_place(output, 2, self.classes))
        self.readings = {evaluated.training: self._checked(reading, output, training=False)}
        scores = reading(output)
        self.width = scores.shape[1]
        """How many scores it gives an image."""

        with self._saved_tensors(trained) as saved:
            self._try(trained)
        self.image_bytes = max(sum(saved.values()) // 2, 4 * prod(self.shape))
        output = self._try(trained)
        reading = Reading(training_place(output, trained, scores, evaluated))
        self.readings[trained.training] = self._checked(reading, output, training=True)
        self._try_backward(trained, reading(output))

        after = [Attributes(module) for module in (evaluated, trained)]
        self.keeps_state = any(a.marks != b.marks for a, b in zip(before, after, strict=True))
        """Whether running it changes its attributes, so that no two clients may share a copy."""
        self.fewest = 1 if self._takes_one(evaluated) and self._takes_one(trained) else 2
        """The smallest batch that it takes."""

    def _try_backward(self, module: nn.Module, scores: Tensor) -> None:
        calls, before = [], torch.get_rng_state()
        layers = [m for m in module.modules() if not isinstance(m, torch.jit.ScriptModule)]
        watches = [layer.register_forward_pre_hook(lambda *_: calls.append(1)) for layer in layers]
        with _blamed("the model has no gradient"):
            scores.sum().backward()
        for watch in watches:
            watch.remove()
        if all(p.grad is None for p in self.parameters(module)):
            raise InputError("the model's scores depend on none of its own parameters")
        self.draws_backward = bool(calls) or not torch.equal(before, torch.get_rng_state())
        """Whether its backward pass may draw too, as that of a checkpointed layer does."""

    @torch.no_grad()
    def mixes_images(self) -> bool:
        """Whether an image's scores in training depend on the others in its batch."""
        firsts = []
        for pair in ([0, 1], [0, 2]):
            module = duplicate(self.module)
            self.load(module, self.nearby_weights(1)[0])
            with seeded(0):
                firsts.append(self.logits(module, module(self.examples[pair]))[0])
        return not torch.allclose(firsts[0], firsts[1], rtol=1e-6, atol=1e-7)

    def _checked(self, reading: Reading, output: Any, *, training: bool) -> Reading:
        """Scores are probabilities only if they stay so with other weights."""
        if not are_probabilities(reading(output)):
            return reading
        module = duplicate(self.module)
        self.load(module, self.nearby_weights(1)[0])
        module.train(training)
        return reading._replace(probabilities=are_probabilities(reading(self._try(module))))

    def nearby_weights(self, count: int) -> Tensor:
        """Rows near the initial weights, among which no layer is all zeros."""
        noise = generator(0, "nearby weights").standard_normal((count, self.size), "float32")
        return self.initial_weights() + 0.01 * torch.from_numpy(noise)

    def _takes_one(self, module: nn.Module) -> bool:
        try:
            with torch.no_grad():
                scores = self.logits(module, module(self.examples[:1].clone()))
        except Exception:  # It took two images, so the fault is the batch's size.
            return False
        return scores.shape == (1, self.width) and not scores.isnan().any()

    @cached_property
    def _takes_channels_last(self) -> bool:
        """Convolutions are faster in that layout, but a model that reads strides may fail in it."""
        if all(tensor.ndim != 4 for tensor in (*self.module.parameters(), *self.module.buffers())):
            return False
        try:
            usual, other = duplicate(self.module), _channels_last(duplicate(self.module))
            with seeded(0), torch.enable_grad():
                self.logits(other, other(self.examples[:2].clone())).sum().backward()
                self.load(other, self.initial_weights())
                usual.eval(), other.eval()
                first, second = (
                    self.logits(m, m(self.examples[:2].clone())) for m in (usual, other)
                )
        except RuntimeError:
            return False
        return bool((first - second).norm() <= 1e-3 * first.norm())

    @contextmanager
    def _saved_tensors(self, module: nn.Module) -> Iterator[dict[int, int]]:
        """The bytes that a forward pass keeps for its gradient, by address."""
        saved: dict[int, int] = {}

        def note(tensor: Tensor) -> Tensor:
            if tensor.layout == torch.strided:
                saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda t: t):
            yield saved
        for weights in (*module.parameters(), *module.buffers()):
            if weights.layout == torch.strided:
                saved.pop(weights.untyped_storage().data_ptr(), None)

    def _try(self, module: nn.Module) -> Any:
        with _blamed(f"the model cannot take images of {' x '.join(map(str, self.shape))}"):
            return module(self.examples[:2].clone())


def flattened(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


@contextmanager
def _blamed(problem: str) -> Iterator[None]:
    """Make one line of whatever the user's module raises."""
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        if not isinstance(error, RuntimeError | ValueError):
            cause = f"{type(error).__name__} {cause}".strip()
        raise InputError(f"{problem}: {cause}") from error


def _channels_last(module: nn.Module) -> nn.Module:
    return module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
