"""Local SGD for any module, as plain torch runs it, one client at a time on each core."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedsiege.core.errors import InputError
from fedsiege.image_fl.batches import Job, at_least
from fedsiege.image_fl.devices import run_on, send, take
from fedsiege.image_fl.network import Network, flattened
from fedsiege.image_fl.trainers.dropout import CompiledDropout, draws_only_dropout
from fedsiege.image_fl.trainers.sgd import Sgd
from fedsiege.image_fl.trainers.spares import Spares
from fedsiege.protocol.client_hooks import Batch, LocalTraining

_NO_HOOKS = LocalTraining()


class AutogradTrainer:
    def __init__(self, network: Network, device: torch.device) -> None:
        self.network, self.device = network, device
        self._modules = Spares(lambda: network.copy(device))
        self._hashes_dropout = device.type == "cpu" and draws_only_dropout(network)

    def train(self, weights: Tensor, job: Job, sgd: Sgd, out: Tensor) -> None:
        run_on(self.device, lambda k: self._train_one(weights, job, k, sgd, out[k]), len(out))

    @contextmanager
    def _module_at(self, weights: Tensor) -> Iterator[nn.Module]:
        """A module in training mode with these weights, and no trace of an earlier client."""
        fresh = Spares(lambda: self.network.copy(self.device))
        with (fresh if self.network.keeps_state else self._modules).borrow() as module:
            self.network.load(module, weights)
            yield module

    @torch.enable_grad()
    def _train_one(self, weights: Tensor, job: Job, k: int, sgd: Sgd, out: Tensor) -> None:
        network, (samples, bounds, seed) = self.network, job.batches(k)
        hooks = job.hooks or _NO_HOOKS
        with self._module_at(weights) as module:
            parameters = network.parameters(module)
            starts = list(network.split(weights).values()) if sgd.proximal else []
            velocities = [torch.zeros_like(p) for p in parameters if sgd.momentum]
            for step, (start, stop) in enumerate(pairwise(bounds.tolist())):
                chosen = send(at_least(network.fewest, samples[start:stop]), self.device)
                batch = take(job.images, chosen), take(job.labels, chosen)
                batch = hooks.each_batch(*batch) if hooks.each_batch else batch
                gradients = self._gradients(module, parameters, batch, hooks, seed + step)
                if callable(hooks.rate):
                    sgd = sgd._replace(rate=float(hooks.rate(step)))
                sgd.step(parameters, gradients, starts, velocities)
                if hooks.after_step:
                    with torch.no_grad():
                        changed = hooks.after_step(flattened(parameters))
                        torch._foreach_copy_(parameters, self._parts(changed, "after_step"))
            for part, parameter in zip(network.split(out).values(), parameters, strict=True):
                part.copy_(parameter.detach())
        out.sub_(weights)

    def _gradients(
        self,
        module: nn.Module,
        parameters: list[Tensor],
        batch: Batch,
        hooks: LocalTraining,
        seed: int,
    ) -> Sequence[Tensor | None]:
        network, (images, labels) = self.network, batch
        # Drawing holds a lock, so the backward pass is left out where it can be.
        with ExitStack() as drawing:
            drawing.enter_context(
                CompiledDropout(seed)
                if self._hashes_dropout
                else network.drawing(seed, self.device)
            )
            loss = cross_entropy(network.logits(module, module(images)), labels)
            if not network.draws_backward:
                drawing.close()
            if hooks.loss:
                loss = hooks.loss(loss, flattened(parameters))
                if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
                    raise InputError("the attack's loss must return one number with a gradient")
            gradients = backward(loss, parameters)
        if not hooks.gradient:
            return gradients
        return self._parts(hooks.gradient(flattened(or_zeros(gradients, parameters))), "gradient")

    def _parts(self, vector: object, hook: str) -> list[Tensor]:
        if not isinstance(vector, Tensor) or vector.shape != (self.network.size,):
            raise InputError(f"the attack's {hook} must return a vector like the one it is given")
        return list(self.network.split(vector.contiguous()).values())


def backward(loss: Tensor, parameters: list[Tensor]) -> list[Tensor | None]:
    """The gradients, or None for a parameter that the loss does not depend on."""
    # Handing a GPU's backward pass to torch's thread for it costs a quarter of a small step.
    with torch.autograd.set_multithreading_enabled(False):
        loss.backward()
    gradients = [parameter.grad for parameter in parameters]
    for parameter in parameters:
        parameter.grad = None
    return gradients


def or_zeros(gradients: list[Tensor | None], parameters: list[Tensor]) -> list[Tensor]:
    pairs = zip(gradients, parameters, strict=True)
    return [torch.zeros_like(p) if found is None else found.to_dense() for found, p in pairs]
