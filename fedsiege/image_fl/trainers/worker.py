"""One core's local weights and activations, and its steps through a plan."""

from collections import Counter
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy import ndarray

from fedsiege.image_fl.batches import Batches, at_least, read_only
from fedsiege.image_fl.kernels import dense
from fedsiege.image_fl.kernels.groups import from_groups, to_groups
from fedsiege.image_fl.kernels.tiles import LINE
from fedsiege.image_fl.stages.base import Stage, Step, Wires, groups_of
from fedsiege.image_fl.trainers.plan import Plan
from fedsiege.image_fl.trainers.sgd import Sgd
from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.buffers import aligned_zeros


class Worker:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.capacity = plan, 0
        self.weights = aligned_zeros(plan.size)

    def train(
        self, start: ndarray, images: ndarray, labels: ndarray, batches: Batches, sgd: Sgd
    ) -> None:
        samples, bounds, seed = batches
        self.weights[:] = start
        self._make_room(max(int(bounds[1]), self.plan.fewest))
        if sgd.is_plain:
            self._descend(images, labels, batches, sgd.rate)
            return
        before, change = self._last_step
        before[:], change[:] = start, 0
        factors = sgd.momentum, sgd.rate * sgd.weight_decay, sgd.rate * sgd.proximal
        for step in range(len(bounds) - 1):
            one = Batches(samples, bounds[step : step + 2], seed + step)
            self._descend(images, labels, one, sgd.rate)
            _complete_step(self.weights, before, change, start, *map(np.float32, factors))

    def scores(self, images: ndarray, batch: ndarray) -> ndarray:
        self._make_room(len(batch))
        step = Step(len(batch), groups_of(len(batch)), 0)
        inputs = self._features(images, batch, step) if self.plan.layers else (images, batch)
        return dense.forward(*inputs, *self.head[:3])[: len(batch), : self.plan.widths[-1]]

    @cached_property
    def _last_step(self) -> ndarray:
        """The weights before a step, and their change in the step before it."""
        return aligned_zeros(2, len(self.weights))

    def _descend(self, images: ndarray, labels: ndarray, batches: Batches, rate: float) -> None:
        samples, bounds, first_seed = batches
        if not self.plan.layers:
            dense.descend(images, labels, samples, bounds, rate, *self.head, 1)
            return
        for seed, (start, stop) in enumerate(pairwise(bounds.tolist()), first_seed):
            batch = at_least(self.plan.fewest, samples[start:stop])
            step = Step(len(batch), groups_of(len(batch)), seed)
            features, each = self._features(images, batch, step)
            whole, body = np.array([0, step.images]), self.body
            dense.descend(features, read_only(labels[batch]), each, whole, rate, *self.head, 0)
            if body.trained:
                to_groups(self.feature_pushes, each, body.pushes[-1][: step.groups])
                body.backward(step)

    def _features(self, images: ndarray, batch: ndarray, step: Step) -> tuple[ndarray, ndarray]:
        """The inputs of the last dense layers, and which of their rows are the batch."""
        to_groups(images, batch, self.body.values[0][: step.groups])
        for stage in self.body.stages:
            stage.forward(step)
        from_groups(self.body.values[-1], self.features[: step.images])
        return self.head_inputs, self.each[: step.images]

    def _make_room(self, batch: int) -> None:
        if batch <= self.capacity:
            return
        plan, self.capacity = self.plan, batch
        layout = plan.dense_layout(batch)
        values, pushes = aligned_zeros(2, layout[-1, 2])
        self.head = layout, self.weights, values, pushes
        if plan.layers:
            self.features = aligned_zeros(batch, plan.widths[0])
            self.head_inputs, self.each = read_only(self.features), np.arange(batch)
            self.feature_pushes = read_only(pushes[: layout[1, 2]].reshape(-1, layout[0, 1]))
            self.body = _Body(plan, self.weights, groups_of(batch))


class _Body:
    """A plan's stages, wired together. Levels share memory where they can, to stay in cache."""

    def __init__(self, plan: Plan, weights: ndarray, groups: int) -> None:
        def new(level: int) -> ndarray:
            return aligned_zeros(groups, plan.sizes[level], LINE)

        readers = Counter(level for layer in plan.layers for level in layer.inputs)
        self.values, self.pushes = [new(0)], [new(0)]
        self.stages: list[Stage] = []
        self.trained: dict[int, list[ndarray]] = {}
        """The levels that depend on weights, each with the pushes of its further readers."""
        pushed, kept = set(), set()
        for level, layer in enumerate(plan.layers, 1):
            kind, first = layer.stage, layer.inputs[0]
            below = []
            for source in layer.inputs if self.trained.keys() & layer.inputs else ():
                below.append(new(source) if source in pushed else self.pushes[source])
                if source in pushed and source in self.trained:
                    self.trained[source].append(below[-1])
                pushed.add(source)
            overwrites = kind.may_overwrite and readers[first] == 1 and first not in kept
            self.values.append(self.values[first] if overwrites else new(level))
            self.pushes.append(below[0] if below and kind.may_share_pushes else new(level))
            if kind.reads_outputs:
                kept.add(level)
            if below or layer.shape[0]:
                self.trained[level] = []
            inputs = [self.values[source] for source in layer.inputs]
            wires = Wires(inputs, below, self.values[-1], self.pushes[-1], layer.weights(weights))
            self.stages.append(kind(wires, **layer.settings))

    def backward(self, step: Step) -> None:
        for level, others in reversed(self.trained.items()):
            for pushes in others:
                self.pushes[level][: step.groups] += pushes[: step.groups]
            self.stages[level - 1].backward(step)


@kernel
def _complete_step(
    weights: ndarray,
    before: ndarray,
    change: ndarray,
    start: ndarray,
    momentum: float,
    decay: float,
    pull: float,
) -> None:
    """Add the other terms of `Sgd` to a plain step. At one rate, a velocity is the last change."""
    for i in range(len(weights)):
        old = before[i]
        change[i] = weights[i] - old + momentum * change[i] - decay * old - pull * (old - start[i])
        weights[i] = before[i] = old + change[i]
