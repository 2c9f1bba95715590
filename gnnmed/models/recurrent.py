"""Recurrent models over graphs in time. Each node's last state and its mean state are read out."""

from functools import partial

from pydantic import Field
from torch import Tensor

from gnnmed.graphs.base import Layout
from gnnmed.layers.convolutions import ChebConv, Convolution, DiffusionConv, GCNConv
from gnnmed.layers.lstm import NodeLSTM
from gnnmed.layers.readout import RegionReadout
from gnnmed.layers.recurrent import GRU, LSTM, Cell, Convolve
from gnnmed.layers.weights import linear
from gnnmed.models.base import Model, architectures
from gnnmed.models.stacked import Deep, OpeningModel, Temporal
from gnnmed.pyg import Data


class RecurrentModel(OpeningModel):
    """Everything is done a step at a time, which keeps it in the processor's cache."""

    def __init__(
        self, options: Deep, layout: Layout, outputs: int, cell: type[Cell], convolve: Convolve
    ) -> None:
        super().__init__(options, layout, convolve(layout.features, cell.gates * options.hidden))
        self.cell = cell(convolve, options.hidden)
        self.readout = RegionReadout(layout.shape[0], 2 * options.hidden, outputs)

    def prepare(self, graphs: Data) -> Data:
        graphs = super().prepare(graphs)
        graphs.x = graphs.x.movedim(2, 0).contiguous().movedim(0, 2)  # Each step lies together.
        del graphs.adj
        return graphs

    def forward(self, graphs: Data) -> Tensor:
        drives = (self.first(x, graphs.operator, gathered=True) for x in graphs.x.unbind(2))
        return self.readout(self.dropout(self.cell(drives, graphs.operator)))


@architectures.register
class DCRNN(Temporal):
    """DCRNN (Li et al. 2018): a GRU whose products are diffusion convolutions, for EEG."""

    kind: str = "dcrnn"
    hops: int = Field(2, ge=1, le=8)

    def build(self, layout: Layout, outputs: int) -> Model:
        return RecurrentModel(self, layout, outputs, GRU, partial(DiffusionConv, hops=self.hops))


@architectures.register
class GCRN(Temporal):
    """GCRN (Seo et al. 2018): an LSTM whose products are Chebyshev convolutions.

    This is the paper's second model, without peepholes.
    """

    kind: str = "gcrn"
    terms: int = Field(2, ge=1, le=16)

    def build(self, layout: Layout, outputs: int) -> Model:
        return RecurrentModel(self, layout, outputs, LSTM, partial(ChebConv, terms=self.terms))


@architectures.register
class GCNLSTM(Temporal):
    """GCN + LSTM (Seo et al. 2018, first model): a GCN at each step, then an LSTM at each node."""

    kind: str = "gcn_lstm"

    def build(self, layout: Layout, outputs: int) -> Model:
        return GCNLSTMModel(self, layout, outputs)


class GCNLSTMModel(OpeningModel):
    def __init__(self, options: GCNLSTM, layout: Layout, outputs: int) -> None:
        width = options.hidden
        super().__init__(options, layout, GCNConv(layout.features, width))
        self.drive, self.cell = linear(width, LSTM.gates * width), LSTM(Convolution, width)
        self.run = NodeLSTM()
        self.readout = RegionReadout(layout.shape[0], 2 * width, outputs)

    def prepare(self, graphs: Data) -> Data:
        graphs = super().prepare(graphs)
        graphs.x = graphs.x.transpose(1, 2).contiguous()  # Each step lies together.
        del graphs.adj
        return graphs

    def forward(self, graphs: Data) -> Tensor:
        x = self.dropout(self.opening(graphs).relu())
        return self.readout(self.run(x, self.drive, self.cell.gate.project))
