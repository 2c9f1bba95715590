"""How often each label comes with each other, for the edges of a label graph."""

from collections.abc import Mapping

import torch
from torch import Tensor

from gnnmed.chunks import Chunk
from gnnmed.models.label_graph import LabelGraph, LabelGraphModel
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Groundwork, Total
from gnnmed.study import Study


class Cooccurrence(Groundwork):
    name = "cooccurrence"
    prepared = False

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        model = study.model
        if not isinstance(model, LabelGraph) or model.pairs is not None or not model.edges:
            return None
        return Claim("How often each pair of labels occurs together", ("train",), share=0.06)

    @property
    def size(self) -> int:
        return 2 * self.study.target.outputs**2

    @property
    def _scale(self) -> float:
        """A patient with two labels, the least that says anything of a pair, is not clipped."""
        return (2 * self.study.target.outputs) ** 0.5

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        """For each label that is present, the others that are absent and those that are present."""
        y = chunk.graphs.y
        pairs = (y == 1)[:, None, :, None] & torch.stack([y == 0, y == 1], dim=1)[:, :, None]
        return [chunk.mean(pairs.float()) / self._scale]

    def apply(self, total: Total) -> None:
        """A link needs P(j | i) to reach the threshold, and a count that stands above the noise."""
        labels = self.study.target.outputs
        without, together = total.values.view(2, labels, labels)
        chance = together.clamp(min=0) / (together + without).clamp(min=1e-3)
        for model in self.network.modules():
            if isinstance(model, LabelGraphModel):
                kept = (chance >= model.options.threshold) & (together > 2 * total.noise + 1e-3)
                model.links.copy_((chance.clamp(max=1) * kept).fill_diagonal_(0))
