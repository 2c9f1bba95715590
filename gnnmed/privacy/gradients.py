"""The gradient of each patient's loss.

A batched model keeps its weights in `nn.Linear` and `Weights` layers, whose inputs have the case
as their first axis. One backward pass to those layers' outputs then gives every patient's
gradient, since no case's loss depends on another's activations. Any other model is run one
patient at a time, and one patient's gradient is that of an ordinary backward pass.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from gnnmed.chunks import Chunk
from gnnmed.layers.products import case_slopes
from gnnmed.layers.weights import ByCase, Weights
from gnnmed.network import Network
from gnnmed.privacy.clipping import Outer, Vectors

Loss = Callable[[], Tensor]
Tapped = nn.Linear | Weights | ByCase


def patient_gradients(network: Network, chunk: Chunk, loss: Loss) -> Vectors:
    """Gradients, in the order of `network.parameters()`, of each patient's mean `loss()`."""
    with torch.enable_grad():
        if network.batched and len(chunk.patients) > 1:
            return _from_layers(network, chunk, loss)
        weights = list(network.parameters())
        trained = [each for each in weights if each.requires_grad]
        gradients = torch.autograd.grad(chunk.mean(loss()).sum(), trained, allow_unused=True)
        found = dict(zip(trained, gradients, strict=True))
        pieces = [torch.zeros_like(w) if (g := found.get(w)) is None else g for w in weights]
        return [torch.cat([piece.reshape(-1) for piece in pieces])[None]]


def _from_layers(network: Network, chunk: Chunk, loss: Loss) -> Vectors:
    """Each layer's slope is used as the backward pass reaches it, while it is still in the cache.

    That pass is asked only for the outputs that no other weights precede. It visits all the others
    on its way, and computes no gradient of any weight.
    """
    layers = [layer for layer in network.modules() if isinstance(layer, Tapped)]
    found: dict[Tensor, Any] = {}
    firsts: list[GradientEdge] = []

    def tap(layer: Tapped, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if output.shape[0] != chunk.cases:
            raise ValueError(f"the first axis of the input to {layer} is not the case")
        if not output.requires_grad:
            return output
        if linear := isinstance(layer, nn.Linear):
            # A view would lose its hook if the model changed it in place.
            output = torch.ops.aten._unsafe_view.default(output, output.shape)
            output.register_hook(partial(_add_linear, found, layer, [inputs[0].detach()]))
        else:
            values = layer.values if isinstance(layer, Weights) else inputs[0]
            output.register_hook(partial(_add, found, values))
        if not (linear and inputs[0].requires_grad):
            firsts.append(get_gradient_edge(output))
        return output

    hooks = [layer.register_forward_hook(tap) for layer in layers]
    try:
        total = chunk.mean(loss()).sum()
    finally:
        for hook in hooks:
            hook.remove()
    torch.autograd.grad(total, firsts, allow_unused=True)

    def by_patient(weights: Tensor) -> Tensor | Outer:
        if weights not in found or not weights.requires_grad:
            return weights.new_zeros(len(chunk.patients), weights.numel())
        piece = found[weights]
        return piece if chunk.cases == len(chunk.patients) else chunk.sum(_formed(piece))

    return [by_patient(weights) for weights in network.parameters()]


def _add(found: dict[Tensor, Any], values: Tensor, slope: Tensor | None) -> None:
    """Add one use of some weights to each case's gradient."""
    if slope is not None:
        found[values] = _formed(found[values]) + slope if values in found else slope


def _add_linear(
    found: dict[Tensor, Any], layer: Any, held: list[Tensor], slope: Tensor | None
) -> None:
    if slope is None:
        return
    inputs = held.pop()  # Or the graph would keep it to the end of the pass.
    if inputs.ndim != 3:
        inputs, slope = (rows.reshape(len(rows), -1, rows.shape[-1]) for rows in (inputs, slope))
    weight, bias = layer.weight, layer.bias
    if weight in found:
        found[weight] = _formed(found[weight]).baddbmm_(slope.mT, inputs)
    elif inputs.shape[1] == 1:
        found[weight] = Outer(slope[:, 0], inputs[:, 0])
    else:
        found[weight] = case_slopes(slope, inputs)
    if bias is not None:
        _add(found, bias, slope.sum(1))


def _formed(piece: Tensor | Outer) -> Tensor:
    return piece.left[:, :, None] * piece.right[:, None] if isinstance(piece, Outer) else piece
