"""What dense updates show of the inputs that they were trained on.

A layer's gradient is a sum of errors times inputs. So each line of its matrix mixes the inputs
that the client saw, and has no part along a direction in which none of them had one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.methods import State
from fedsiege.core.parallel import run_tasks
from fedsiege.updates.members import ratio
from fedsiege.updates.noise import normal
from fedsiege.updates.rows import Updates

# Squaring a matrix this often raises it to the 64th power.
_SQUARINGS = 6
# As a share of the strongest direction's energy. Less than this may be rounding.
_FAINTEST = 1e-7
_TINY = 1e-300
_MOVES = 2
# In numbers.
_BLOCK = 200_000


@dataclass(frozen=True)
class Layer:
    """Where a matrix of outputs x inputs lies in the flat weights."""

    start: int
    outputs: int
    inputs: int

    @classmethod
    def widest(cls, tensors: Mapping[str, tuple[int, ...]]) -> "Layer | None":
        """The first of those with the most inputs, if the model has a matrix."""
        layers, start = [], 0
        for shape in tensors.values():
            if len(shape) > 1:
                layers.append(cls(start, shape[0], prod(shape[1:])))
            start += prod(shape)
        return max(layers, key=lambda layer: layer.inputs, default=None)

    def of(self, rows: Tensor) -> Tensor:
        """A view of each row's matrix."""
        span = rows[:, self.start : self.start + self.outputs * self.inputs]
        return span.unflatten(1, (self.outputs, self.inputs))


def busiest_inputs(
    updates: Updates, layer: Layer, count: int, state: State, rng: np.random.Generator
) -> Tensor:
    """Orthonormal columns near the top eigenvectors of the sum of MᵀM over the unit rows.

    It takes one step of subspace iteration from the last answer, or two from a random start.
    """
    if is_first := "inputs" not in state:
        state["inputs"] = normal((layer.inputs, min(count, layer.inputs)), updates.values, rng)
    inputs = torch.as_tensor(state["inputs"]).to(updates.values)

    def product(matrices: Tensor) -> Tensor:
        lines = matrices.flatten(0, 1)
        return (lines @ inputs).T @ lines

    for _ in range(1 + is_first):
        inputs = torch.linalg.qr(torch.stack(_in_blocks(product, updates, layer)).sum(0).T).Q
    state["inputs"] = inputs
    return inputs


def private_energies(updates: Updates, layer: Layer, inputs: Tensor, f: int) -> ndarray:
    """Searches x rows: each row's share of |Mv|², for some v of which f rows have a large share.

    Each v mixes `inputs`, and all rows have the same energy along those in total. A search starts
    from the v of which one row has most, and moves to the best v for the f rows that lead there.
    """

    def squared(matrices: Tensor) -> Tensor:
        seen = (matrices @ inputs).double()
        return seen.mT @ seen

    moments = _of_unit_trace(torch.cat(_in_blocks(squared, updates, layer))).cpu()
    energies, axes = torch.linalg.eigh(moments.sum(0))
    white = axes / (energies + _FAINTEST * energies[-1] + _TINY).sqrt()
    moments = white.T @ moments @ white
    lines = moments.flatten(1)
    found = _top_projectors(moments).flatten(1) @ lines.T
    for _ in range(_MOVES):
        leading = (found >= found.topk(f).values[:, -1:]).to(lines)
        found = _top_projectors((leading @ lines).view_as(moments)).flatten(1) @ lines.T
    return found.numpy()


def _in_blocks(work: Callable[[Tensor], Tensor], updates: Updates, layer: Layer) -> list[Tensor]:
    """`work` on the matrices of the unit rows. On the CPU it takes a few at a time, in cache."""
    matrices, source = layer.of(updates.values), updates.tensor(updates.source, torch.int32)
    scales = updates.tensor(ratio(1.0, updates.norms()).clip(max=1e30))[:, None, None]
    size = -(-_BLOCK // (layer.outputs * layer.inputs)) if matrices.is_cpu else len(source)
    found = [torch.empty(0)] * -(-len(source) // size)

    def one(block: int) -> None:
        span = slice(block * size, (block + 1) * size)
        found[block] = work(matrices.index_select(0, source[span]).mul_(scales[span]))

    run_tasks(one, len(found))
    return found


def _top_projectors(squares: Tensor) -> Tensor:
    """Nearly v vᵀ for each matrix's top eigenvector, in a fraction of a solver's time."""
    for _ in range(_SQUARINGS):
        squares = _of_unit_trace(squares @ squares)
    return squares


def _of_unit_trace(squares: Tensor) -> Tensor:
    return squares / (squares.diagonal(0, 1, 2).sum(1)[:, None, None] + _TINY)
