"""X ← ReLU(Σₖ Tₖ(L̃)·X·Wₖ), layer after layer."""

from pydantic import Field

from gnnmed.layers.convolutions import ChebConv, Convolution
from gnnmed.models.base import architectures
from gnnmed.models.stacked import Stacked


@architectures.register
class ChebNet(Stacked):
    """ChebNet (Defferrard et al. 2016): spectral filters that reach several hops in a layer."""

    kind: str = "chebnet"
    terms: int = Field(3, ge=1, le=16)

    def convolution(self, inputs: int) -> Convolution:
        return ChebConv(inputs, self.hidden, terms=self.terms)
