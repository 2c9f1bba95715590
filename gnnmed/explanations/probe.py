"""A network seen as a function of some cases' standardised features, which methods then vary."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gnnmed.graphs.base import Layout
from gnnmed.pyg import Data

if TYPE_CHECKING:
    from gnnmed.network import Network


class Attribution(NamedTuple):
    regions: Tensor
    """[cases, nodes], or [nodes] for sparse graphs."""
    edges: Tensor | None = None
    """[cases, nodes, nodes], symmetric."""
    features: Tensor | None = None
    """[cases, nodes, features], where a node's features are not its edges."""


class _HeldLengths(TorchFunctionMode):
    """Notes the lengths that a model divides by in its first run, and repeats them in later ones.

    A model that scales its input to unit length says the same all along a ray, so gradients along
    the ray would explain nothing. Holding the divisor is the usual mend (Ali et al. 2022).
    """

    def __init__(self) -> None:
        super().__init__()
        self._lengths: list[Tensor] = []
        self._next = 0

    def __enter__(self) -> "_HeldLengths":
        self._next = 0
        return super().__enter__()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.normalize:
            length = args[0].norm(kwargs["p"], kwargs["dim"], keepdim=True)
            return args[0] / self._held(length.clamp(min=kwargs["eps"]))
        result = func(*args, **kwargs)
        is_divisor = func is torch.linalg.vector_norm and kwargs.get("keepdim")
        return self._held(result) if is_divisor else result

    def _held(self, length: Tensor) -> Tensor:
        if self._next == len(self._lengths):
            self._lengths.append(length.detach())
        self._next += 1
        held = self._lengths[self._next - 1]
        return held if held.shape == length.shape else length.detach()


class Probe:
    """Features of zero are the consortium's mean patient, against whom a case is explained."""

    def __init__(self, network: "Network", graphs: Data, direction: Tensor) -> None:
        """`graphs` are as built. `direction` has the outputs' shape, and weighs them."""
        self.network, self.layout, self._direction = network.eval(), network.layout, direction
        self.inputs = network.inputs(graphs)
        self.x: Tensor = self.inputs.x
        self.nodes = self.x.shape[int(self.layout.dense)]
        self._lengths = _HeldLengths()

    def __call__(self, x: Tensor, adj: Tensor | None = None) -> Tensor:
        """The weighed outputs, summed over the last axis. The first call must be at `self.x`."""
        graphs = copy.copy(self.inputs)
        graphs.x = x
        if adj is not None:
            graphs.adj = adj
        with self._lengths:
            outputs, _ = self.network(self.network.ready(graphs))
        return (outputs * self._direction).sum(-1)

    def slope(self, x: Tensor) -> Tensor:
        return gradient_of(self, x)


def gradient_of(function: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
    with torch.enable_grad():
        at = at.detach().requires_grad_()
        return slopes(function(at), [at])[0]


def slopes(values: Tensor, wrt: list[Tensor]) -> list[Tensor]:
    """Of the sum of `values`. What they do not depend on has a slope of zero."""
    if not values.requires_grad:
        return [torch.zeros_like(each) for each in wrt]
    return list(torch.autograd.grad(values.sum(), wrt, allow_unused=True, materialize_grads=True))


@contextmanager
def watching(layers: list[nn.Module]) -> Iterator[list[tuple[nn.Module, tuple[Any, ...]]]]:
    """Each call of one of `layers`, with its arguments."""
    calls: list[tuple[nn.Module, tuple[Any, ...]]] = []
    hooks = [layer.register_forward_pre_hook(lambda *call: calls.append(call)) for layer in layers]
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()


def matrix_blocks(layout: Layout) -> list[slice]:
    """The runs of nodes whose features are a symmetric matrix, and so are edges themselves."""
    blocks, start = [], 0
    for view in list(layout.views.values()) or [layout]:
        nodes = slice(start, start := start + (view.nodes or 0))
        blocks += [nodes] if view.symmetric else []
    return blocks


def from_cells(cells: Tensor, layout: Layout) -> Attribution:
    """From a value for each feature. An edge's is shared equally between its two ends."""
    if not layout.dense:
        return Attribution(cells.flatten(1).sum(1))
    cells = cells.sum(2) if layout.steps else cells
    regions, blocks = cells.sum(2), matrix_blocks(layout)
    if not blocks:
        return Attribution(regions, features=cells)
    edges = cells.new_zeros(*regions.shape, regions.shape[1])
    for nodes in blocks:
        block = cells[:, nodes, : nodes.stop - nodes.start]
        edges[:, nodes, nodes] = block + block.mT
        regions[:, nodes] = edges[:, nodes, nodes].sum(2) / 2
    return Attribution(regions, edges)
