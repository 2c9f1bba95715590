"""The attention that a model pays, averaged over its layers and heads."""

import torch
from torch import nn

from gnnmed.explanations.probe import Attribution, Probe, watching

NO_ATTENTION = 'This model has no attention to show. Use "integrated_gradients", or a "gat" model.'


def attention_layers(model: nn.Module) -> list[nn.Module]:
    """Those whose `matrix`, given their own arguments, is [cases, heads, target, source]."""
    return [layer for layer in model.modules() if callable(getattr(type(layer), "matrix", None))]


def attention(probe: Probe, effort: int) -> Attribution:
    """A region's value is its share of all the attention. It has no sign."""
    with watching(attention_layers(probe.network)) as calls:
        probe(probe.x)
    nodes = probe.x.shape[1]
    each = [layer.matrix(*arguments).mean(1)[:, :nodes, :nodes] for layer, arguments in calls]  # type: ignore[operator]
    paid = torch.stack(each).mean(0)
    return Attribution(paid.mean(1), (paid + paid.mT) / 2)
