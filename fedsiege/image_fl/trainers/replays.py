"""Replay recurring GPU work as CUDA graphs: launching a small step costs more than running it."""

import gc
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache
from threading import Lock

import torch
from torch import Tensor, nn

from fedsiege.core.module_code import is_hooked
from fedsiege.image_fl import models

# The first runs set the libraries up, and show that recording will pay.
_RUNS_BEFORE_RECORDING = 2
_MOST_GRAPHS = 512
_recording = Lock()


def can_replay(module: nn.Module) -> bool:
    """A replay skips the model's Python, so that must be torch's own or ours."""
    homes = "torch.nn.modules.", models.__name__
    layers = module.modules()
    return all(type(one).__module__.startswith(homes) and not is_hooked(one) for one in layers)


class Replays:
    def __init__(self) -> None:
        # Holding the work keeps alive the memory that its graph will read.
        self._first_runs: dict[Hashable, list[object]] = defaultdict(list)
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def run(self, key: Hashable, work: Callable[[Tensor], None], given: Tensor) -> None:
        """`work(given)`. Work with an equal key must do the same, in place, to the same memory."""
        key = key, given.shape
        if len(self._first_runs[key]) < _RUNS_BEFORE_RECORDING:
            self._first_runs[key].append(work)
            work(given)
        elif key in self._graphs or len(self._graphs) < _MOST_GRAPHS:
            self._replay(key, work, given)
        else:
            work(given)

    def _replay(self, key: Hashable, work: Callable[[Tensor], None], given: Tensor) -> None:
        with torch.cuda.device(given.device):
            if key not in self._graphs:
                slot = given.clone()
                self._graphs[key] = self._record(work, slot), slot
            graph, slot = self._graphs[key]
            slot.copy_(given)
            graph.replay()

    def _record(self, work: Callable[[Tensor], None], slot: Tensor) -> torch.cuda.CUDAGraph:
        # No graph leaves anything in its scratch memory, so all can share the first one's.
        pool = next((graph.pool() for graph, _ in self._graphs.values()), None)
        graph, stream = torch.cuda.CUDAGraph(), _side_stream(slot.device)
        with _recording:
            # Collecting an earlier run's graph would spoil the recording.
            collecting = gc.isenabled()
            gc.disable()
            try:
                with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                    work(slot)
            finally:
                if collecting:
                    gc.enable()
        return graph


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
