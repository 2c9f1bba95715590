"""xᵢ ← MLP(xᵢ + Σⱼ wᵢⱼ xⱼ), with the states of every layer read out."""

from gnnmed.layers.convolutions import Convolution, GINConv
from gnnmed.models.base import architectures
from gnnmed.models.stacked import Stacked


@architectures.register
class GIN(Stacked):
    """GIN (Xu et al. 2019): sums over neighbours, and so can count them.

    The paper's batch normalisation mixes patients. Here each node is normalised over its channels.
    """

    every_layer = True

    kind: str = "gin"

    def convolution(self, inputs: int) -> Convolution:
        return GINConv(inputs, self.hidden)
