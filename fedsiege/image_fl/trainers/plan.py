"""From a traced graph: the stages to run, the dense layers after them, and the padded weights."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from torch import fx

from fedsiege.image_fl.kernels.tiles import LINE, TILE, round_up
from fedsiege.image_fl.stages.base import Stage
from fedsiege.image_fl.stages.convolution import Convolution, PooledConvolution
from fedsiege.image_fl.stages.linear import Linear
from fedsiege.image_fl.stages.pointwise import Relu
from fedsiege.image_fl.stages.pooling import MaxPool
from fedsiege.image_fl.tracing.calls import require


class Layer(NamedTuple):
    """Level 0 is the images, and level k + 1 is the outputs of layer k."""

    stage: type[Stage]
    settings: dict[str, Any]
    inputs: list[int]
    start: int
    shape: tuple[int, int]
    """Of its padded weights."""

    def weights(self, packed: ndarray) -> ndarray:
        return packed[self.start : self.start + prod(self.shape)].reshape(self.shape)


class Plan:
    def __init__(self, graph: fx.Graph, shapes: Mapping[str, Sequence[int]], fewest: int) -> None:
        """`shapes` are those of the tensors in a vector of weights. Each may be used once."""
        used = [name for node in graph.nodes for name in node.meta.get("tensors", ())]
        require(len(set(used)) == len(used) and set(used) <= set(shapes))
        self.fewest = fewest
        """The smallest batch that the model takes."""
        self.uses_all = len(used) == len(shapes)
        self.convolved, self.multiplied = (
            sum(
                node.meta["size"] * prod(shapes[node.meta["tensors"][0]][1:])
                for node in graph.nodes
                if node.target is stage
            )
            for stage in (Convolution, Linear)
        )
        """An image's products with the weights of convolutions, and with those of dense layers."""

        _pool_first(graph)
        _fuse_pools(graph)
        *nodes, output = graph.nodes
        self.normalised: bool = output.meta["normalised"]
        head = _dense_head(output)
        levels = nodes[: nodes.index(head[0])] if head else nodes
        self.sizes: list[int] = [node.meta["size"] for node in levels]
        """An image's numbers at each level."""
        self.widths = [self.sizes[-1], *(node.meta["size"] for node in head)]

        starts = np.cumsum([0, *map(prod, shapes.values())]).tolist()
        self._shapes, self._sources = dict(shapes), dict(zip(shapes, starts, strict=False))
        self._pieces: list[tuple[int, ...]] = []
        self.size = 0
        self.layers = [self._place(n, [levels.index(a) for a in n.args]) for n in levels[1:]]
        self._head_starts = [*(self._place(node, []).start for node in head), self.size]
        self.pieces = np.array(self._pieces)
        """Per tensor: its start in the vector and among the padded, its rows, columns and pitch."""

    def pack(self, weights: ndarray, packed: ndarray) -> None:
        for source, target, rows, columns, pitch in self._pieces:
            place = ndarray((rows, columns), np.float32, packed, 4 * target, (4 * pitch, 4))
            place[:] = weights[source : source + rows * columns].reshape(rows, columns)

    def dense_layout(self, batch: int) -> ndarray:
        """The table that `dense.descend` reads, for batches of up to this size."""
        layout = np.zeros((len(self.widths) + 1, 4), np.int64)
        layout[:-1, 0] = self.widths
        layout[:-1, 1] = [round_up(width + 1, LINE) for width in self.widths]
        layout[1:, 2] = round_up(batch, TILE) * layout[:-1, 1].cumsum()
        layout[:-1, 3] = self._head_starts
        return layout

    def _place(self, node: fx.Node, inputs: list[int]) -> Layer:
        """Make room for its weights."""
        stage: Any = node.target
        shapes, start = [self._shapes[name] for name in node.meta["tensors"]], self.size
        if stage.is_matrix:
            rows, columns = shapes[0][0], prod(shapes[0][1:])
            shape = round_up(rows, TILE), round_up(columns + 1, LINE)
            places = [(start, rows, columns), (start + columns, rows, 1)]
        else:
            shape = len(shapes), prod(shapes[0]) if shapes else 0
            places = [(start + k * shape[1], 1, shape[1]) for k in range(len(shapes))]
        for name, place in zip(node.meta["tensors"], places, strict=False):
            self._pieces.append((self._sources[name], *place, shape[1]))
        self.size += round_up(prod(shape), LINE)
        return Layer(stage, node.meta["settings"], inputs, start, shape)


def _feeder(node: fx.Node, stage: type[Stage]) -> Any:
    """The node's input, if that is such a stage and feeds nothing else."""
    source: Any = node.args[0]
    return source if source.target is stage and len(source.users) == 1 else None


def _pool_first(graph: fx.Graph) -> None:
    """Max pooling and ReLU commute, and pooling first leaves less to do."""
    for node in graph.nodes:
        if node.target is MaxPool and (relu := _feeder(node, Relu)):
            relu.target, node.target = MaxPool, Relu
            relu.meta, node.meta = node.meta, relu.meta | {"size": node.meta["size"]}


def _fuse_pools(graph: fx.Graph) -> None:
    for node in graph.nodes:
        pool = _feeder(node, MaxPool) if node.target is Relu else None
        if pool and (convolution := _feeder(pool, Convolution)):
            sides = tuple(axis.outputs for axis in convolution.meta["settings"]["axes"])
            pairs = tuple(tuple((k, k + 1) for k in range(0, side - 1, 2)) for side in sides)
            if pool.meta["settings"] == {"shape": sides, "sides": pairs}:
                convolution.target, convolution.meta["size"] = PooledConvolution, node.meta["size"]
                node.replace_all_uses_with(convolution)
                graph.erase_node(node)
                graph.erase_node(pool)


def _dense_head(output: fx.Node) -> list[fx.Node]:
    """The last dense layers that have a bias, and only ReLU between them."""
    head: list[fx.Node] = []
    above = output
    while above and (linear := _feeder(above, Linear)) and linear.meta["settings"]["biased"]:
        head.insert(0, linear)
        above = _feeder(linear, Relu)
    return head
