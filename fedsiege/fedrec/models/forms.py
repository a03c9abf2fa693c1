"""Recognise a user's recommender that is a built-in one under other names.

Agreement on a few numbers would not show a clamp or a branch that seldom acts. So a trial first
makes sure that the score is only sums, products and ReLU, which cannot hide a difference.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedsiege.core.module_code import is_plain_lookup, is_pure
from fedsiege.fedrec.models.base import History, Recommender
from fedsiege.fedrec.models.layout import Flat

_ITEM_COUNTS = 2, 3, 64


def _functions(*names: str) -> set[object]:
    """What torch reports a call, or the reading of a property, as."""
    homes = torch, functional, Tensor
    found = (getattr(home, name) for home in homes for name in names if hasattr(home, name))
    return {one if callable(one) else one.__get__ for one in found}


_QUESTIONS = _functions("size", "dim", "numel", "__len__", "shape", "ndim", "dtype", "device")
_MOVES = _functions(
    *("embedding", "index_select", "__getitem__", "view", "reshape", "flatten", "squeeze"),
    *("unsqueeze", "expand", "expand_as", "repeat", "contiguous", "t", "T", "cat", "concat", "sum"),
)
_PRODUCTS = _functions("add", "mul", "matmul", "__matmul__", "mm", "mv", "einsum", "linear")
_RELUS = _functions("relu", "relu_")


class LinearForm(NamedTuple):
    """The score is the private vector times the item's, plus any last private number."""

    biased: bool


class NeuralForm(NamedTuple):
    """The score is a ReLU network of the two vectors, side by side."""

    hidden: tuple[int, ...]
    order: ndarray | None
    """The place of each of the built-in model's shared weights, if they lie in another order."""


Form = LinearForm | NeuralForm


def form_of(module: Recommender, layout: Sequence[Flat], items: int) -> Form | None:
    """`layout` is the module's private, per-item and shared parameters."""
    own_loss = type(module).loss is not Recommender.loss or "loss" in vars(module)
    if own_loss or not is_pure(module, "score"):
        return None
    try:
        with torch.enable_grad():
            trial = _Trial(module, layout, items)
            return next((form for form in trial.guesses() if trial.agrees(form)), None)
    except Exception:  # The module is known to work, so it is of no form that we know.
        return None


class _Trial:
    """A copy of the module with random parameters, in float64."""

    def __init__(self, module: Recommender, layout: Sequence[Flat], items: int) -> None:
        self.module, self.layout = deepcopy(module).to("cpu", torch.float64).train(), layout
        self.parameters = [p for p in self.module.parameters() if p.requires_grad]
        rng = np.random.default_rng(0)
        for parameter in self.parameters:
            parameter.data = torch.from_numpy(rng.standard_normal(tuple(parameter.shape)))
        drawn = (rng.integers(items, size=count) for count in _ITEM_COUNTS)
        self.asked = [torch.tensor([*some, 0, items - 1][: len(some)]) for some in drawn]
        self.scores = []
        for asked in self.asked:
            history = History(asked[:1], torch.ones(1, dtype=torch.float64))
            self.watch: _Watch = _Watch([asked, *self.parameters])
            with self.watch:
                self.scores.append(self.module.score(asked, history))
            if not self.watch.plain:
                raise NotImplementedError

    def guesses(self) -> list[Form]:
        private, table, shared = self.layout
        width, spare = table.size, private.size - table.size
        if not shared.size:
            return [LinearForm(spare == 1)] if spare in (0, 1) and not self.watch.relus else []
        places = shared.views(torch.arange(shared.size))
        names = {id(p): name for name, p in self.module.named_parameters()}
        layers = [[places[names[id(t)]] for t in tensors] for tensors in self.watch.layers]
        if layers[0][0].shape[1] == 2 * width:
            (first, bias), *rest = layers
            halves = list(first.chunk(2, 1))
        else:
            halves, (bias,) = [t[0] for t in layers[:2]], [b for t in layers[:2] for b in t[1:]]
            rest = layers[2:]
        hidden = len(bias), *(len(weight) for weight, _ in rest[:-1])
        if spare or self.watch.relus != len(hidden) or self.module.alternates:
            return []
        later = [bias, *(tensor for layer in rest for tensor in layer)]
        orders = (
            torch.cat([t.flatten() for t in (*pair, *later)]) for pair in (halves, halves[::-1])
        )
        each = torch.arange(shared.size)
        return [
            NeuralForm(hidden, None if order.equal(each) else order.numpy())
            for order in orders
            if order.sort().values.equal(each)
        ]

    def agrees(self, form: Form) -> bool:
        """In its scores, and in autograd's gradients of them."""
        found = [part for scores in self.scores for part in self._with_gradients(scores)]
        formulas = (self._formula(form, asked) for asked in self.asked)
        expected = [part for scores in formulas for part in self._with_gradients(scores)]
        # Behind a layer whose units are all off, any guess would agree.
        telling = all(gradient.any() for gradient in found[-len(self.parameters) :])
        return telling and all(
            ours.shape == theirs.shape and torch.allclose(ours, theirs, 1e-9, 1e-9)
            for ours, theirs in zip(found, expected, strict=True)
        )

    def _with_gradients(self, scores: Tensor) -> list[Tensor]:
        total = scores @ torch.arange(1, len(scores) + 1, dtype=scores.dtype)
        return [scores, *torch.autograd.grad(total, self.parameters, retain_graph=True)]

    def _formula(self, form: Form, asked: Tensor) -> Tensor:
        private, table, shared = (
            [self.module.get_parameter(name) for name in flat.shapes] for flat in self.layout
        )
        user = nn.utils.parameters_to_vector(private)
        vectors = torch.cat([part[asked].reshape(len(asked), -1) for part in table], 1)
        if isinstance(form, LinearForm):
            return vectors @ user[:-1] + user[-1] if form.biased else vectors @ user
        weights = nn.utils.parameters_to_vector(shared)
        weights = weights if form.order is None else weights[form.order]
        sizes = list(pairwise([len(user), *form.hidden, 1]))
        counts = [count for inputs, outputs in sizes for count in (inputs * outputs, outputs)]
        of_user, *parts = weights.split([counts[0], *counts])
        signal = vectors
        for k, (weight, bias) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
            bias = bias if k else bias + of_user.view(len(bias), -1) @ user
            signal = functional.linear(
                signal.relu() if k else signal, weight.view(len(bias), -1), bias
            )
        return signal[:, 0]


class _Watch(TorchFunctionMode):
    """It notes whether a score comes from these tensors alone, by sums, products and ReLU."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        self._known = {id(tensor): tensor for tensor in tensors}
        self.plain, self.relus = True, 0
        self.layers: list[list[Tensor]] = []
        """Each dense layer's weight and any bias."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        given = [*args, *kwargs.values()]
        given = [
            one for some in given for one in (some if isinstance(some, list | tuple) else [some])
        ]
        tensors = [one for one in given if isinstance(one, Tensor)]
        self.plain &= torch.is_grad_enabled() and all(id(t) in self._known for t in tensors)
        if func is functional.embedding:
            self.plain &= is_plain_lookup(kwargs)
        elif func in _PRODUCTS:
            self.plain &= not any(isinstance(one, int | float) for one in given)
            self.layers += [tensors[1:]] if func is functional.linear else []
        elif func in _RELUS:
            self.relus += 1
        else:
            self.plain &= func in _MOVES or func in _QUESTIONS
        self._known[id(result)] = result
        return result
