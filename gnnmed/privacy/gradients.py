"""The gradient of each patient's loss.

A batched model keeps its weights in `nn.Linear` and `Weights` layers, whose inputs have the case
as their first axis. One backward pass to those layers' outputs then gives every patient's
gradient, since no case's loss depends on another's activations. Any other model is run one
patient at a time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnnmed.chunks import Chunk
from gnnmed.layers.weights import Weights
from gnnmed.network import Network
from gnnmed.privacy.clipping import Outer, Vectors

Loss = Callable[[], Tensor]


def patient_gradients(network: Network, chunk: Chunk, loss: Loss) -> Vectors:
    """Gradients, in the order of `network.parameters()`, of each patient's mean `loss()`."""
    with torch.enable_grad():
        if network.batched:
            return _from_layers(network, chunk, loss)
        weights = list(network.parameters())
        gradients = torch.autograd.grad(
            chunk.mean(loss()).sum(), weights, allow_unused=True, materialize_grads=True
        )
        return [gradient[None] for gradient in gradients]


def _from_layers(network: Network, chunk: Chunk, loss: Loss) -> Vectors:
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | Weights)]
    found: dict[Tensor, Any] = {}
    anchor = torch.zeros((), requires_grad=True)

    def tap(layer: nn.Linear | Weights, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if len(output) != chunk.cases:
            raise ValueError(f"the first axis of the input to {layer} is not the case")
        return _Tap.apply(output, anchor, partial(_add, found, layer, inputs[0].detach()))

    hooks = [layer.register_forward_hook(tap) for layer in layers]
    try:
        total = chunk.mean(loss()).sum()
    finally:
        for hook in hooks:
            hook.remove()
    torch.autograd.grad(total, anchor, allow_unused=True)

    def by_patient(weights: Tensor) -> Tensor | Outer:
        if weights not in found:
            return weights.new_zeros(len(chunk.patients), weights.numel())
        piece = found[weights]
        return piece if chunk.cases == len(chunk.patients) else chunk.sum(_formed(piece))

    return [by_patient(weights) for layer in layers for weights in layer.parameters()]


class _Tap(torch.autograd.Function):
    """Hands a layer's slope on as the backward pass reaches it, while it is still in the cache.

    Asking for the gradient of `anchor` visits every tap, and computes no gradient of any weight.
    """

    @staticmethod
    def forward(context: Any, output: Tensor, anchor: Tensor, receive: Any) -> Tensor:
        context.receive = receive
        return output.view_as(output)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        context.receive(slope)
        return slope, None, None


def _add(
    found: dict[Tensor, Any], layer: nn.Linear | Weights, inputs: Tensor, slope: Tensor
) -> None:
    """Add one use of a layer to each case's gradients."""
    if isinstance(layer, Weights):
        found[layer.values] = found[layer.values] + slope if layer.values in found else slope
        return
    inputs, slope = (rows.reshape(len(rows), -1, rows.shape[-1]) for rows in (inputs, slope))
    if layer.weight in found:
        found[layer.weight] = _formed(found[layer.weight]).baddbmm_(slope.mT, inputs)
    elif inputs.shape[1] == 1:
        found[layer.weight] = Outer(slope[:, 0], inputs[:, 0])
    else:
        found[layer.weight] = slope.mT @ inputs
    if layer.bias is not None:
        found[layer.bias] = slope.sum(1) + found.get(layer.bias, 0)


def _formed(piece: Tensor | Outer) -> Tensor:
    return piece.left[:, :, None] * piece.right[:, None] if isinstance(piece, Outer) else piece
