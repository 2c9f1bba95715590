"""A user's own PyG model, written with no thought of gnnmed, as an `Architecture`."""

import copy
import inspect
from typing import ClassVar

import torch
from pydantic import JsonValue
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy

from gnnmed.graphs.base import Layout
from gnnmed.models.base import Architecture, Model
from gnnmed.pyg import Batch, Data, dense_to_sparse, scatter
from gnnmed.tasks.base import Task


class Unchanged(Architecture):
    module: ClassVar[type[nn.Module]]
    accepts = ("static", "temporal", "sparse")

    arguments: dict[str, JsonValue] = {}
    """For the module's constructor, beside the sizes that gnnmed fills in."""

    def build(self, layout: Layout, outputs: int) -> "UnchangedModel":
        features = layout.features * (layout.steps or 1)
        # With one output, a model that ends in log_softmax would always say zero.
        sizes = {
            **dict.fromkeys(["in_channels", "num_features", "num_node_features"], features),
            **dict.fromkeys(["out_channels", "num_classes"], max(2, outputs)),
            "num_nodes": layout.nodes,
        }
        wanted = inspect.signature(self.module).parameters
        module = self.module(**{k: v for k, v in sizes.items() if k in wanted} | self.arguments)
        model = UnchangedModel(module, layout, outputs)
        if any(map(is_lazy, module.parameters())):
            sized = _tried(copy.deepcopy(model))
            model.load_state_dict(dict(sized.named_parameters()), strict=False)
        return model

    def check_target(self, layout: Layout, target: Task) -> None:
        try:
            with torch.random.fork_rng(devices=[]):
                if not list(_tried(copy.deepcopy(self.build(layout, target.outputs))).parameters()):
                    raise TypeError("it has no weights to train")
        except Exception as error:
            raise ValueError(
                f'model.kind = "{self.kind}" fails on a graph like this study\'s: {error!r}. Mend '
                "it, or give what its constructor needs under [model.arguments]."
            ) from None


class UnchangedModel(Model):
    batched = False

    def __init__(self, module: nn.Module, layout: Layout, outputs: int) -> None:
        super().__init__()
        self.module, self.layout, self.outputs, self.cases = module, layout, outputs, 1
        for layer in module.modules():
            if isinstance(layer, _BatchNorm):
                layer.register_forward_pre_hook(self._own_statistics)

    def _own_statistics(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        """Normalise over the patient's own nodes, in training and after. Pooled rows pass as is."""
        layer.train(inputs[0][:, 0].numel() > self.cases)

    def prepare(self, graphs: Data) -> Data:
        if self.layout.dense:
            graphs.adj = graphs.adj.expand(len(graphs.x), -1, -1)
        return graphs

    def forward(self, graphs: Data) -> Tensor:
        given = _as_pyg(graphs) if self.layout.dense else _bare(graphs)
        self.cases = int(given.batch.max()) + 1
        result = _call(self.module, given)
        if len(result) != self.cases and not self.layout.per_node:
            result = scatter(result, given.batch, reduce="mean")
        result = result.view(len(result), -1)
        if self.outputs == 1 and result.shape[1] == 2:
            return result.diff()
        if result.shape[1] != self.outputs:
            raise ValueError(f"it gives {result.shape[1]} outputs, not {self.outputs}")
        return result


def _as_pyg(graphs: Data) -> Data:
    edge_index, edge_weight = dense_to_sparse(graphs.adj.mT.contiguous())
    cases, nodes = graphs.x.shape[:2]
    batch = torch.arange(cases, device=edge_index.device).repeat_interleave(nodes)
    x = graphs.x.reshape(cases * nodes, -1).clone()
    return Data(x=x, edge_index=edge_index, edge_weight=edge_weight, batch=batch)


def _bare(graphs: Data) -> Data:
    """Copies, without the label, so that the model can neither read it nor spoil a kept graph."""
    kept = {name: graphs[name].clone() for name in ("x", "edge_index", "batch")}
    return Data(**kept, edge_weight=graphs.x.new_ones(graphs.edge_index.shape[1]))


def _call(module: nn.Module, graphs: Data) -> Tensor:
    """`forward(data)`, or `forward(x, edge_index, …)` with whichever arguments it names."""
    wanted = inspect.signature(module.forward).parameters
    if "edge_index" not in wanted:
        return module(graphs)
    given = graphs.to_dict()
    if "edge_attr" in wanted and wanted["edge_attr"].default is inspect.Parameter.empty:
        given["edge_attr"] = graphs.edge_weight[:, None]
    return module(given.pop("x"), **{name: given[name] for name in given if name in wanted})


@torch.no_grad()
def _tried(model: UnchangedModel) -> UnchangedModel:
    """The model after a run on a made-up graph, from which lazy layers learn their sizes."""
    layout, nodes = model.layout, model.layout.nodes or 8
    x = torch.randn(nodes, *layout.shape[layout.dense :])
    ring = torch.eye(nodes).roll(1, 0) + torch.eye(nodes).roll(-1, 0)
    if layout.dense:
        model(Data(x=x[None], adj=ring[None]))
    else:
        model(Batch.from_data_list([Data(x=x, edge_index=ring.nonzero().T)]))
    return model


def as_architecture(module: type[nn.Module]) -> type[Architecture]:
    return type(module.__name__, (Unchanged,), {"module": module, "__module__": module.__module__})
