"""The baseline: a linear model on all node features, which ignores the edges."""

from torch import Tensor, nn

from gnnmed.graphs.base import Layout
from gnnmed.layers.flatten import Flatten
from gnnmed.models.base import Architecture, Model, architectures
from gnnmed.pyg import Data
from gnnmed.sections.training import Recipe


class LinearModel(Model):
    def __init__(self, layout: Layout, outputs: int) -> None:
        super().__init__()
        self.flatten = Flatten(layout)
        self.weigh = nn.Linear(self.flatten.width, outputs, bias=False)
        nn.init.zeros_(self.weigh.weight)

    def prepare(self, graphs: Data) -> Data:
        graphs.x = self.flatten(graphs.x)
        del graphs.adj
        return graphs

    def forward(self, graphs: Data) -> Tensor:
        return self.weigh(graphs.x)


@architectures.register
class Linear(Architecture):
    """Linear model: the baseline, on all node features, without the edges."""

    accepts = ("static", "temporal")

    kind: str = "linear"

    def build(self, layout: Layout, outputs: int) -> Model:
        return LinearModel(layout, outputs)

    def recipe(self, layout: Layout, signal: float) -> Recipe:
        """Descend until the noise in a prediction is about 0.4 logits.

        On unit-norm features that noise is steps × rate × clip / signal. Past 100 steps, momentum
        covers the distance instead. Few features mean a sharper loss, and so a lower rate.
        """
        clip = 0.5
        rate = min(30.0, 2 * Flatten(layout).width ** 0.5)
        wanted = 0.4 * signal / (rate * clip)
        steps = round(min(100.0, max(3.0, wanted)))
        momentum = min(0.8, 1 - 100 / wanted) if wanted > 100 else 0.0
        return Recipe(steps, clip, rate, "sgd", momentum)
