"""X ← ReLU(Â·X·W), layer after layer."""

from gnnmed.layers.convolutions import Convolution, GCNConv
from gnnmed.models.base import architectures
from gnnmed.models.stacked import Stacked


@architectures.register
class GCN(Stacked):
    """GCN (Kipf and Welling 2017): the usual first choice among deep graph models."""

    kind: str = "gcn"

    def convolution(self, inputs: int) -> Convolution:
        return GCNConv(inputs, self.hidden)
