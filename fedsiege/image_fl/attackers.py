"""The attackers' side of local training: their poisoned data, and their client hooks."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import isfinite
from numbers import Integral, Real

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.errors import InputError
from fedsiege.core.methods import State
from fedsiege.core.seeds import draw_seed
from fedsiege.image_fl.batches import Job, read_only
from fedsiege.image_fl.devices import run_on
from fedsiege.image_fl.learner import Learner, View
from fedsiege.image_fl.poisoning import (
    as_arrays,
    checked,
    facts_of,
    poisoned_shares,
    triggered_test,
)
from fedsiege.image_fl.trainers.sgd import Sgd
from fedsiege.protocol.attack import Attack, AttackContext
from fedsiege.protocol.client_hooks import Batch, Gradients, LocalTraining, TrainingAttack
from fedsiege.protocol.network import NetworkView

_MOST_STEPS = 10_000_000


class Attackers:
    """An attack's clients, of which there may be none: its trigger is measured all the same."""

    def __init__(self, attack: Attack, learner: Learner, shares: list[ndarray]) -> None:
        self.learner, self._shares, data = learner, shares, learner.data
        self.attack = (
            attack.for_data(facts_of(data)) if isinstance(attack, TrainingAttack) else attack
        )
        self.state: State = {}
        """The attack's own, once it has played. Until then, what a checkpoint restored."""
        # A hook that cannot work on this data should say so before any training.
        if shares and type(attack).poison_images is not Attack.poison_images:
            poisoned_shares(self.attack, data, shares[:1])

    def train(self, context: AttackContext, out: Tensor) -> None:
        """Put the update of each of the round's attackers in its row."""
        attack, learner, self.state = self.attack, self.learner, context.state
        places = context.all_attackers.searchsorted(context.attackers).tolist()
        if not isinstance(attack, TrainingAttack) or (
            type(attack).local_training is TrainingAttack.local_training
        ):
            images, _, outputs, owned = self.poisoned
            shares = [owned[place] for place in places]
            batches = learner.schedule.batches(context.round, context.attackers, shares)
            learner.train(context.model[0], Job(images, outputs, batches), learner.sgd, out)
            return
        jobs = []
        for place in places:
            client = _Client(self, place, context)
            jobs.append(client.job(attack.local_training(client, context)))
        # Choosing a trainer tries the model out, which threads must not do at once.
        _ = [learner.plain_trainer if job.hooks else learner.trainer for job, _ in jobs]

        def train_one(k: int) -> None:
            learner.train(context.model[0], *jobs[k], out[k : k + 1])

        run_on(learner.device, train_one, len(jobs))

    def triggered(self) -> tuple[ndarray, ndarray] | None:
        """The test images with the trigger as it is now, and the classes that count as success."""
        if isinstance(self.attack, TrainingAttack) and self.state:
            return triggered_test(self.attack, self.learner.data, self.state)
        return self._first_triggered

    @cached_property
    def poisoned(self) -> tuple[ndarray, ndarray, ndarray, list[ndarray]]:
        """Images, their classes, the outputs for those, and each attacker's indices into them."""
        images, classes, owned = poisoned_shares(self.attack, self.learner.data, self._shares)
        return read_only(images), read_only(classes), self.learner.outputs(classes), owned

    @cached_property
    def _first_triggered(self) -> tuple[ndarray, ndarray] | None:
        return triggered_test(self.attack, self.learner.data, {})


class _Client:
    """The `Client` that hooks are given."""

    def __init__(self, attackers: Attackers, place: int, context: AttackContext) -> None:
        self._learner = learner = attackers.learner
        self._images, self._classes, self._outputs, owned = attackers.poisoned
        self._share, self._context = owned[place], context
        self.id, self.place = int(context.all_attackers[place]), place
        self.facts = facts_of(learner.data)
        self.network: NetworkView = View(learner)
        self.steps = learner.schedule.steps_for(len(self._share))
        self.batch_size, self.rate = learner.schedule.batch_size, learner.sgd.rate

    @property
    def data(self) -> Batch:
        device, share = self._learner.device, self._share
        images, classes = torch.from_numpy(self._images[share]), torch.tensor(self._classes[share])
        return images.to(device), classes.to(device)

    def accuracy(self, weights: Tensor, images: Tensor, classes: Tensor) -> float:
        learner = self._learner
        batch = as_arrays(checked((images, classes), learner.data, "call of accuracy"))
        return float(learner.hits(learner.scorer(weights), *batch).mean())

    def gradients_at(
        self, weights: Tensor, *, training: bool = False
    ) -> Callable[[Tensor, Tensor], Gradients]:
        seed = draw_seed(self._context.rng(f"gradients of {self.id}"))
        return self._learner.gradients_at(weights, training, seed)

    def train(self, training: LocalTraining) -> Tensor:
        start = self._context.model[0]
        self._learner.train(start, *self.job(training), change := torch.empty_like(start)[None])
        return start + change[0]

    def job(self, training: LocalTraining) -> tuple[Job, Sgd]:
        if not isinstance(training, LocalTraining):
            raise InputError("the attack's local_training must return a LocalTraining")
        learner, schedule = self._learner, self._learner.schedule
        images, classes, outputs, share = self._images, self._classes, self._outputs, self._share
        if training.data is not None:
            given = as_arrays(checked(training.data, learner.data, "data"))
            images, classes = map(read_only, given)
            outputs, share = learner.outputs(classes), np.arange(len(classes))
        if (steps := training.steps) is not None:
            if not isinstance(steps, Integral) or not 1 <= steps <= _MOST_STEPS:
                raise InputError(f"an attacker takes 1 to {_MOST_STEPS:,} steps, not {steps!r}")
            schedule = replace(schedule, steps=int(steps), epochs=None)
        batches = schedule.batches(self._context.round, np.array([self.id]), [share])
        if not training.has_functions:
            return Job(images, outputs, batches, recurs=False), _sgd(training, learner.sgd)

        def each_batch(*batch: Tensor) -> Batch:
            if training.each_batch:
                batch = checked(training.each_batch(*batch), learner.data, "each_batch")
            return batch[0], learner.class_outputs[batch[1]]

        hooks = replace(training, each_batch=each_batch)
        return Job(images, classes, batches, False, hooks), _sgd(training, learner.sgd)


def _sgd(training: LocalTraining, honest: Sgd) -> Sgd:
    given = {name: getattr(training, name) for name in Sgd._fields}
    if callable(training.rate):
        del given["rate"]
    for name, value in given.items():
        if value is not None and not (isinstance(value, Real) and isfinite(value)):
            raise InputError(f"an attacker's {name} must be a finite number, not {value!r}")
    return honest._replace(**{name: float(v) for name, v in given.items() if v is not None})
