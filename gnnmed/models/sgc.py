"""Âᴷ·X·W: a GCN without its nonlinearities."""

from pydantic import Field
from torch import nn

from gnnmed.layers.convolutions import Convolution, GCNConv
from gnnmed.models.base import architectures
from gnnmed.models.stacked import Stacked


@architectures.register
class SGC(Stacked):
    """SGC (Wu et al. 2019): several hops of smoothing, then a linear map."""

    activation = nn.Identity

    kind: str = "sgc"
    layers: int = Field(1, ge=1, le=1)
    hops: int = Field(2, ge=1, le=16)

    def convolution(self, inputs: int) -> Convolution:
        return GCNConv(inputs, self.hidden, self.hops)
