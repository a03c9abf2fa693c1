"""The kernels' dropout for plain torch, whose own is slow and shares one generator."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fedsiege.core.devices import seeded
from fedsiege.image_fl.modules import duplicate
from fedsiege.image_fl.network import Network
from fedsiege.image_fl.stages.base import groups_of
from fedsiege.image_fl.stages.pointwise import dropout_factors
from fedsiege.image_fl.tracing.calls import DROPOUTS, NoStageError


class CompiledDropout(TorchFunctionMode):
    """Within this, one forward pass on the CPU drops what the kernels drop with this seed."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed, self._layers = seed, count()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in DROPOUTS:
            with suppress(NoStageError):
                if (call := DROPOUTS[func](None, *args, **kwargs)).stage:
                    factors = self._factors(values := args[0], **call.settings)
                    return values.mul_(factors) if kwargs["inplace"] else values * factors
        return func(*args, **kwargs)

    def _factors(self, values: Tensor, share: float, units: int) -> Tensor:
        images, layer = len(values), next(self._layers)
        groups = dropout_factors(groups_of(images), units, self._seed, layer, share)
        rows = torch.from_numpy(groups).mT.reshape(-1, units)[:images].to(values.dtype)
        return rows.view(values.shape) if rows.numel() == values.numel() else rows[..., None, None]


@torch.enable_grad()
def draws_only_dropout(network: Network) -> bool:
    """Whether `CompiledDropout` stands in for all of the model's draws."""
    if not network.draws_random or network.draws_backward or network.keeps_state:
        return False
    module = duplicate(network.module)
    with seeded(0):
        before = torch.get_rng_state()
        with CompiledDropout(0):
            module(network.examples[:2].clone())
        return torch.equal(before, torch.get_rng_state())
