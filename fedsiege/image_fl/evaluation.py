"""Score the global model."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from fedsiege.core.seeds import draw_seed, generator
from fedsiege.image_fl.devices import chunk_bytes, run_on, send, take
from fedsiege.image_fl.modules import duplicate
from fedsiege.image_fl.network import Network, flattened
from fedsiege.image_fl.trainers.compiled import CompiledScorer
from fedsiege.image_fl.trainers.planning import scoring_plan, stored_tensors

CALIBRATION_IMAGES = 1000
_BYTES_AT_ONCE = 1 << 24


class Scorer(Protocol):
    device: torch.device
    at_once: int

    def scores(self, images: ndarray, chosen: ndarray) -> ndarray:
        """A row of class scores for each of `images[chosen]`."""


def choose_scorer(network: Network, weights: Tensor, train_x: ndarray, seed: int) -> Scorer:
    if not weights.is_cpu or (plan := scoring_plan(network)) is None:
        return ModuleScorer(network, weights, train_x, seed)
    if stored_tensors(network, network.module):
        measured = ModuleScorer(network, weights, train_x, seed).module
        weights = flattened([weights, *stored_tensors(network, measured).values()])
    return CompiledScorer(plan, weights)


def hits(scorer: Scorer, images: ndarray, outputs: ndarray) -> ndarray:
    """For each image, whether its highest score is the given output. NaN is a miss."""
    parts = _cut(np.arange(len(images)), scorer.at_once)
    right = np.zeros(len(images), bool)

    def classify(task: int) -> None:
        scores = scorer.scores(images, part := parts[task])
        right[part] = (scores.argmax(1) == outputs[part]) & ~np.isnan(scores).any(1)

    run_on(scorer.device, classify, len(parts))
    return right


def all_scores(scorer: Scorer, images: Tensor) -> Tensor:
    """The scores of images that are no part of the data, and need not leave their device."""
    parts = _cut(np.arange(len(images)), scorer.at_once)
    found: list[Tensor] = [images] * len(parts)

    def score(task: int) -> None:
        first, batch = int(parts[task][0]), images[parts[task][0] : parts[task][-1] + 1]
        if isinstance(scorer, ModuleScorer):
            found[task] = scorer.logits(batch.to(scorer.device, copy=True), first)
        else:
            pixels = batch.contiguous().numpy(force=True)
            found[task] = torch.from_numpy(scorer.scores(pixels, parts[task] - first))

    run_on(scorer.device, score, len(parts))
    return torch.cat(found)


def accuracies(right: ndarray, classes: ndarray, labels: Sequence[int | str]) -> dict[str, float]:
    """Over all images, as a mean over the classes that they have, and for each of those."""
    counts = np.bincount(classes)
    present = np.flatnonzero(counts)
    each = np.bincount(classes, right)[present] / counts[present]
    named = zip(present.tolist(), each.tolist(), strict=True)
    overall = {"accuracy": float(right.mean()), "balanced_accuracy": float(each.mean())}
    return overall | {f"class_{labels[k]}_accuracy": share for k, share in named}


class ModuleScorer:
    """Any module, in evaluation mode.

    Clients never send buffers, so none can poison them. Running statistics, such as batch norm's,
    are measured here on a fixed sample of clean training images.
    """

    def __init__(self, network: Network, weights: Tensor, train_x: ndarray, seed: int) -> None:
        self.network, self.device = network, weights.device
        self.at_once = int(np.clip(_BYTES_AT_ONCE // network.image_bytes, 32, 256))
        self.module = network.copy(self.device)
        network.load(self.module, weights)
        rng = generator(seed, "evaluation")
        self.seed = draw_seed(rng)
        stateful = [m for m in self.module.modules() if m.training and _has_buffers(m)]
        self.module.eval()
        if stateful:
            self._calibrate(stateful, train_x, rng.permutation(len(train_x))[:CALIBRATION_IMAGES])
        # Only now, since the statistics depend on the batches that they were measured in.
        if not weights.is_cpu:
            self.at_once = max(self.at_once, chunk_bytes(self.device) // network.image_bytes)

    def scores(self, images: ndarray, chosen: ndarray) -> ndarray:
        batch = take(images, send(chosen, self.device))
        return self.logits(batch, int(chosen[0])).numpy(force=True)

    def logits(self, batch: Tensor, place: int) -> Tensor:
        """`place` tells batches apart, for a model that draws."""
        # Threads score at once, and must not see each other's attributes.
        module = duplicate(self.module) if self.network.keeps_state else self.module
        return self.network.logits(module, self._run(module, batch, place))[: len(batch)].float()

    @torch.no_grad()
    def _run(self, module: nn.Module, batch: Tensor, place: int) -> object:
        with self.network.drawing(self.seed + place, self.device):
            return module(batch.repeat(self.network.fewest, 1, 1, 1) if len(batch) == 1 else batch)

    def _calibrate(self, stateful: list[nn.Module], images: ndarray, chosen: ndarray) -> None:
        norms = [layer for layer in stateful if isinstance(layer, nn.modules.batchnorm._NormBase)]
        for layer in stateful:
            layer.training = True
        for norm in norms:
            norm.reset_running_stats()
        for done, batch in enumerate(_cut(chosen, self.at_once)):
            for norm in norms:
                norm.momentum = 1 / (done + 1)
            self._run(self.module, take(images, send(batch, self.device)), int(batch[0]))
        self.module.eval()


def _cut(samples: ndarray, most: int) -> list[ndarray]:
    return np.array_split(samples, -(-len(samples) // most))


def _has_buffers(layer: nn.Module) -> bool:
    return next(layer.buffers(recurse=False), None) is not None
