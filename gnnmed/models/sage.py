"""xᵢ ← ReLU(W·[xᵢ ‖ meanⱼ xⱼ]), over all neighbours rather than a sample."""

from gnnmed.layers.convolutions import Convolution, SAGEConv
from gnnmed.models.base import architectures
from gnnmed.models.stacked import Stacked


@architectures.register
class GraphSAGE(Stacked):
    """GraphSAGE (Hamilton et al. 2017): keeps a node apart from its neighbours."""

    kind: str = "sage"

    def convolution(self, inputs: int) -> Convolution:
        return SAGEConv(inputs, self.hidden)
