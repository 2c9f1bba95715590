"""The gradient of each patient's loss.

A batched model keeps its weights in `nn.Linear` and `Weights` layers, whose inputs have the case
as their first axis. One backward pass to those layers' outputs then gives every patient's
gradient, since no case's loss depends on another's activations. Any other model is run one
patient at a time.
"""

from collections import defaultdict
from collections.abc import Callable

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
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []

    def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if len(output) != chunk.cases:
            raise ValueError(f"the first axis of the input to {layer} is not the case")
        calls.append((layer, inputs[0].detach(), output))

    hooks = [layer.register_forward_hook(record) for layer in layers]
    try:
        total = chunk.mean(loss()).sum()
    finally:
        for hook in hooks:
            hook.remove()
    slopes = torch.autograd.grad(total, [output for *_, output in calls], allow_unused=True)

    uses: dict[nn.Module, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    for (layer, inputs, _), slope in zip(calls, slopes, strict=True):
        if slope is not None:
            uses[layer].append((inputs, slope))
    pieces: list[Tensor | Outer] = []
    for layer in layers:
        if layer not in uses:
            pieces += [w.new_zeros(len(chunk.patients), w.numel()) for w in layer.parameters()]
        elif isinstance(layer, nn.Linear):
            pieces += _linear(layer, uses[layer], chunk)
        else:
            pieces.append(chunk.sum(torch.stack([slope for _, slope in uses[layer]]).sum(0)))
    return pieces


def _linear(layer: nn.Linear, uses: list[tuple[Tensor, Tensor]], chunk: Chunk) -> Vectors:
    def rows(tensors: tuple[Tensor, ...]) -> Tensor:  # [cases, rows, width]
        shaped = [tensor.reshape(chunk.cases, -1, tensor.shape[-1]) for tensor in tensors]
        return shaped[0] if len(shaped) == 1 else torch.cat(shaped, dim=1)

    inputs, slopes = (rows(tensors) for tensors in zip(*uses, strict=True))
    weight: Tensor | Outer
    if inputs.shape[1] == 1 and chunk.cases == len(chunk.patients):
        weight = Outer(slopes[:, 0], inputs[:, 0])
    else:
        weight = chunk.sum(slopes.mT @ inputs)
    return [weight] if layer.bias is None else [weight, chunk.sum(slopes.sum(1))]
