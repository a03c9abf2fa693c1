"""Run a module on a batch, and note each call that it makes to torch.

`torch.fx.symbolic_trace` would patch `nn.Module` for every thread, fail on `len(images)` or a test
of a shape, and miss what is done to the parameters. So the graph is built from a real pass.
"""

from collections.abc import Callable, Sequence
from itertools import count
from math import prod
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from fedsiege.image_fl.outputs import Reading
from fedsiege.image_fl.stages.pointwise import Dropout
from fedsiege.image_fl.tracing.calls import READERS, Call, Softmax, require

_PROPERTIES = "shape", "ndim", "dtype", "device", "is_cuda"
_QUESTIONS = {
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point),
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
}


def record(module: nn.Module, images: Tensor, reading: Reading, *, training: bool) -> fx.Graph:
    """The stages that lead to the logits. It raises if the module does anything else.

    A node's `meta` has its `size` for one image, its stage's `settings`, and the names of its
    `tensors`. The output's says whether the scores are `normalised` by a log-softmax.
    """
    with torch.set_grad_enabled(training):
        recorder = _Recorder(module, images := images.clone())
        with recorder:
            output = module(images)
    require(recorder.complete)
    last, graph = recorder.node_of(reading._replace(probabilities=False)(output)), recorder.graph
    normalised = last.target is Softmax
    require(reading.probabilities == (normalised and not last.meta["settings"]["logarithm"]))
    graph.output(last.args[0] if normalised else last).meta["normalised"] = normalised
    for node in reversed(graph.nodes):
        if node.op == "call_function" and not node.users:
            graph.erase_node(node)
    require(all(node.target is not Softmax for node in graph.nodes))
    return graph


def outline(graph: fx.Graph) -> list[object]:
    """Equal for graphs that do the same."""
    return [(node.target, str(node.args), node.meta) for node in graph.nodes]


class _Recorder(TorchFunctionMode):
    def __init__(self, module: nn.Module, images: Tensor) -> None:
        super().__init__()
        self.graph, self.complete = fx.Graph(), True
        self._images, self._tracks_gradients = len(images), torch.is_grad_enabled()
        named = *module.named_parameters(), *module.named_buffers()
        self._names = {id(tensor): name for name, tensor in named}
        self._dropouts = count()
        # Holding the tensors keeps their ids and their memory from being used again.
        self._seen: dict[int, Tensor] = {}
        self._nodes: dict[int, fx.Node] = {}
        """By memory, so that a change in place reaches every view."""
        self._note(images, self.graph.placeholder("images"))

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if self.complete and func not in _QUESTIONS and not self._counts_batches(func, args):
            try:
                self._add(READERS[func](result, *args, **(kwargs or {})), result)
            except Exception:  # Not raised through the model, which might catch it.
                self.complete = False
        return result

    def node_of(self, tensor: Tensor) -> fx.Node:
        require(id(tensor) in self._seen)
        return self._nodes[tensor.data_ptr()]

    def _counts_batches(self, func: Callable[..., Any], args: Sequence[Any]) -> bool:
        """As batch norm does. No stage can read the count."""
        return func is Tensor.add_ and self._names.get(id(args[0]), "").endswith("batches_tracked")

    def _add(self, call: Call, result: Tensor) -> None:
        require(torch.is_grad_enabled() == self._tracks_gradients)
        require(result.dtype == torch.float32 and result.is_cpu and len(result) == self._images)
        inputs = tuple(map(self.node_of, call.inputs))
        if call.stage is None:
            self._note(result, inputs[0])
            return
        node = self.graph.call_function(call.stage, inputs)
        numbered = {"layer": next(self._dropouts)} if call.stage is Dropout else {}
        node.meta["settings"] = call.settings | numbered
        node.meta["tensors"] = [self._names[id(tensor)] for tensor in call.tensors]
        self._note(result, node)

    def _note(self, tensor: Tensor, node: fx.Node) -> None:
        require(type(tensor) is Tensor and tensor.numel())
        node.meta["size"] = prod(tensor.shape[1:])
        self._seen[id(tensor)], self._nodes[tensor.data_ptr()] = tensor, node
