"""A recommender module as a function of flat tensors, for one user or many at once."""

import threading
from collections.abc import Callable
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from fedsiege.fedrec.models.base import History, Recommender
from fedsiege.fedrec.models.forms import Form, LinearForm, NeuralForm, form_of
from fedsiege.fedrec.models.layout import layout_of
from fedsiege.fedrec.models.loading import build_module
from fedsiege.fedrec.models.mf import MatrixFactorisation
from fedsiege.fedrec.models.ncf import NeuralCollaborativeFiltering
from fedsiege.fedrec.models.pfedrec import PFedRec
from fedsiege.fedrec.options import RecOptions
from fedsiege.updates.rows import new_rows

Work = Callable[..., Tensor]
"""From the module, holding one user's parameters, and that user's arguments, to a tensor."""


class _Bound(nn.Module):
    """`functional_call` runs `forward` alone, and this lets it run any work."""

    def __init__(self, module: Recommender) -> None:
        super().__init__()
        self.module = module

    def forward(self, work: Work, *arguments: Any) -> Tensor:
        return work(self.module, *arguments)


class Network:
    """The model's form. Its numbers are kept by the users and the server."""

    def __init__(self, options: RecOptions, items: int, device: torch.device) -> None:
        self.options, self.items, self.device = options, items, device
        self.module = build_module(options, items)
        self.private, self.table, self.shared = layout_of(self.module, items)
        self.batches = True
        """Whether users may run at once, padded, on renumbered items. A check may clear it."""
        self.is_random = False
        """Whether training draws from torch's generator, as dropout does."""
        self.scores_strangers = True
        """Whether a user with no history gets finite scores."""
        self._copies = threading.local()

    @cached_property
    def form(self) -> Form | None:
        """Which compiled trainers can train it."""
        module = self.module
        if type(module) in (MatrixFactorisation, PFedRec):
            return LinearForm(biased=type(module) is PFedRec)
        if type(module) is NeuralCollaborativeFiltering:
            return NeuralForm(module.hidden, None)
        return form_of(module, (self.private, self.table, self.shared), self.items)

    def new_users(self, count: int, rng: np.random.Generator) -> Tensor:
        if self.module.draws_vectors:
            return self._drawn(count, self.private.size, rng)
        return self.private.values(self.module).repeat(count, 1).to(self.device)

    def new_table(self, rng: np.random.Generator) -> Tensor:
        if self.module.draws_vectors:
            return self._drawn(self.items, self.table.size, rng)
        return self.table.values(self.module, self.items).to(self.device)

    def new_shared(self) -> Tensor | None:
        return self.shared.values(self.module).to(self.device) if self.shared.size else None

    def for_users(
        self,
        work: Work,
        private: Tensor,
        table: Tensor,
        shared: Tensor | None,
        *arguments: Tensor,
        training: bool = False,
    ) -> Tensor:
        """`work` for each line of `private` and of the arguments.

        A table of three dimensions, and shared weights of two, differ from user to user too.
        """
        shared = table.new_empty(0) if shared is None else shared
        given = private, table, shared, *arguments
        axes = 0, 0 if table.ndim == 3 else None, 0 if shared.ndim == 2 else None
        axes += (0,) * len(arguments)  # type: ignore[assignment]
        bound = self._bound(training)

        def for_one(private: Tensor, table: Tensor, shared: Tensor, *arguments: Tensor) -> Tensor:
            views = (
                self.private.views(private) | self.table.views(table) | self.shared.views(shared)
            )
            named = {f"module.{name}": view for name, view in views.items()}
            return functional_call(bound, named, (work, *arguments))

        if self.batches:
            return vmap(for_one, axes, randomness="different")(*given)
        lines = (
            [x if axis is None else x[k] for x, axis in zip(given, axes, strict=True)]
            for k in range(len(private))
        )
        return torch.stack([for_one(*line) for line in lines])

    def scores(
        self, private: Tensor, table: Tensor, shared: Tensor | None, items: Tensor, history: History
    ) -> Tensor:
        """Users x k scores of k items, or of k for each user."""
        if items.ndim == 1:
            # Work on the items alone is then done once for all the users.
            def work(module: Recommender, *history: Tensor) -> Tensor:
                return module.score(items, History(*history))

            return self.for_users(work, private, table, shared, *history)
        return self.for_users(_score, private, table, shared, items, *history)

    def _bound(self, training: bool) -> _Bound:
        """This thread's copy, since `functional_call` swaps a module's parameters as it runs."""
        if not hasattr(self._copies, "bound"):
            self._copies.bound = _Bound(deepcopy(self.module).to(self.device))
        bound: _Bound = self._copies.bound
        if getattr(self._copies, "training", None) != training:
            self._copies.training = training
            bound.train(training)
        return bound

    def _drawn(self, count: int, width: int, rng: np.random.Generator) -> Tensor:
        vectors = new_rows(count, width)
        rng.standard_normal(dtype=np.float32, out=vectors.numpy())
        return vectors.mul_(self.options.init_std).to(self.device)


def _score(module: Recommender, items: Tensor, *history: Tensor) -> Tensor:
    return module.score(items, History(*history))
