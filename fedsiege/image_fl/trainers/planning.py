"""Trace a model into a plan for the kernels, and keep the plan if it does what torch does."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedsiege.core.devices import seeded
from fedsiege.core.module_code import is_pure
from fedsiege.image_fl.batches import Batches, Job, read_only
from fedsiege.image_fl.kernels.tiles import LINE, round_up
from fedsiege.image_fl.models import Residual
from fedsiege.image_fl.modules import duplicate
from fedsiege.image_fl.network import EXAMPLES, Network, flattened
from fedsiege.image_fl.stages.norms import StoredNorm
from fedsiege.image_fl.stages.pointwise import Dropout
from fedsiege.image_fl.tracing.calls import require
from fedsiege.image_fl.tracing.recorder import outline, record
from fedsiege.image_fl.trainers.autograd import backward, or_zeros
from fedsiege.image_fl.trainers.compiled import CompiledScorer, CompiledTrainer
from fedsiege.image_fl.trainers.dropout import CompiledDropout
from fedsiege.image_fl.trainers.plan import Plan
from fedsiege.image_fl.trainers.sgd import Sgd
from fedsiege.image_fl.trainers.stack_check import agree

_TRIES = 2
# One step is proportional to its rate, and a long one is not lost in the weights' rounding.
_TRIAL_RATE = 1024.0
# Larger models run no faster than on torch's kernels, and would take more memory.
_MOST_IMAGE_BYTES = 1 << 22
# A step in torch costs about as much as this many more images, and this many products besides.
_TORCH_SLOWNESS, _TORCH_OVERHEAD = 1.2, 75e6
_scoring_plans: WeakKeyDictionary[Network, Plan | None] = WeakKeyDictionary()


def training_plan(network: Network, batch: int) -> Plan | None:
    """None unless the kernels train the model as torch does, on batches of up to this size."""
    plan = _traced(network, batch, network.shapes, training=True)
    if plan is None or network.is_built_in:
        return plan
    # The kernels always convolve whole groups of images, however small the batch.
    wasted = (round_up(batch, LINE) - _TORCH_SLOWNESS * batch) * plan.convolved
    if wasted > _TORCH_OVERHEAD or any(layer.stage is StoredNorm for layer in plan.layers):
        return None
    # A fault shows with any weights, and an unlucky rounding with one set alone.
    tries = network.nearby_weights(_TRIES)
    return plan if any(_trains_alike(network, plan, weights) for weights in tries) else None


def scoring_plan(network: Network) -> Plan | None:
    """Its vector is the weights, and then the `stored_tensors`."""
    if network not in _scoring_plans:
        _scoring_plans[network] = _new_scoring_plan(network)
    return _scoring_plans[network]


def stored_tensors(network: Network, module: nn.Module) -> dict[str, Tensor]:
    """A copy's buffers and frozen parameters, of the kind that a stage can read."""
    named = *module.named_parameters(), *module.named_buffers()
    return {
        name: tensor.detach()
        for name, tensor in named
        if name not in network.shapes and tensor.dtype == torch.float32 and not tensor.is_sparse
    }


def _new_scoring_plan(network: Network) -> Plan | None:
    stored = {name: t.shape for name, t in stored_tensors(network, network.module).items()}
    plan = _traced(network, EXAMPLES, network.shapes | stored, training=False)
    if plan is None or network.is_built_in:
        return plan
    # An image's scores would then depend on its batch, which the kernels cut in another way.
    if any(layer.stage is Dropout or layer.settings.get("across") for layer in plan.layers):
        return None
    return plan if _scores_alike(network, plan, network.nearby_weights(1)[0]) else None


def _traced(
    network: Network, batch: int, shapes: dict[str, torch.Size], *, training: bool
) -> Plan | None:
    """The plan, if the trace is the same for small, odd, even and full batches."""
    sizes = [2] if network.is_built_in else sorted({network.fewest, 3, 4, max(batch, 2)})
    try:
        require(_may_trace(network))
        module = _in_mode(network, training)
        with seeded(0):
            batches = (network.examples[torch.arange(size) % EXAMPLES] for size in sizes)
            reading = network.readings[module.training]
            first, *others = (record(module, b, reading, training=training) for b in batches)
        require(all(outline(other) == outline(first) for other in others))
        return Plan(first, shapes, network.fewest)
    except Exception:  # The model is known to work, so the fault is the trace's.
        return None


def _may_trace(network: Network) -> bool:
    module = network.module
    return (
        (network.is_built_in or network.image_bytes <= _MOST_IMAGE_BYTES)
        and not network.keeps_state
        # The built-in resnet stays on torch's kernels, whose rounding its stored results have.
        and not any(isinstance(layer, Residual) for layer in module.modules())
        and all(type(p) is nn.Parameter for p in module.parameters())
        and is_pure(module)
    )


@torch.enable_grad()
def _trains_alike(network: Network, plan: Plan, weights: Tensor) -> bool:
    labels, module = np.arange(EXAMPLES) % network.width, _in_mode(network, True)
    network.load(module, weights)
    with seeded(0), CompiledDropout(0):
        scores = network.logits(module, module(network.examples.clone()))
    parameters, loss = network.parameters(module), cross_entropy(scores, torch.tensor(labels))
    expected = or_zeros(backward(loss, parameters), parameters)
    batches = Batches(np.arange(EXAMPLES), np.array([0, EXAMPLES]), 0)
    job = Job(read_only(network.examples.numpy()), read_only(labels), lambda _: batches)
    CompiledTrainer(plan).train(
        weights, job, Sgd(_TRIAL_RATE), out := torch.empty_like(weights[None])
    )
    return agree(list(network.split(out[0] / -_TRIAL_RATE).values()), expected, 1e-4)


@torch.no_grad()
def _scores_alike(network: Network, plan: Plan, weights: Tensor) -> bool:
    network.load(module := _in_mode(network, False), weights)
    expected = network.logits(module, module(network.examples.clone()))
    scorer = CompiledScorer(plan, flattened([weights, *stored_tensors(network, module).values()]))
    found = torch.from_numpy(scorer.scores(network.examples.numpy(), np.arange(EXAMPLES)))
    return bool((found - expected).norm() <= 1e-4 * expected.norm())


def _in_mode(network: Network, training: bool) -> nn.Module:
    module = duplicate(network.module)
    if not training:
        module.eval()
    return module
