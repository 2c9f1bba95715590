"""The mean features and the size of each phenotype group, across all sites.

With edges between patients of like phenotype, these are the messages that a population GCN would
have summed. A patient's memberships and counts are one vector. The features are free of weights, so
the prototypes never go stale, and are released once.
"""

from collections.abc import Mapping

from torch import Tensor
from torch.nn import functional

from gnnmed.chunks import Chunk
from gnnmed.layers.population import Bank
from gnnmed.models.population import Population, PopulationModel
from gnnmed.privacy.clipping import Outer, Vectors
from gnnmed.queries.base import Claim, Groundwork, Total
from gnnmed.study import Study

_ANCHOR, _FEATURES = 0.4, 0.85


class Prototypes(Groundwork):
    name = "prototypes"

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        model = study.model
        if not isinstance(model, Population) or model.local(study.layout) or not model.edges:
            return None
        links = ", ".join(model.linked(study.layout))
        return Claim(f"The mean features of patients, grouped by {links}", ("train",), share=0.08)

    @property
    def _model(self) -> PopulationModel:
        return next(part for part in self.network.modules() if isinstance(part, PopulationModel))

    @property
    def size(self) -> int:
        groups, width = self._model.bank.prototypes.shape
        return groups * (width + 1)

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        membership = self._model.phenotypes.membership(chunk.graphs.phenotypes)
        rows = functional.pad(chunk.graphs.x * _FEATURES, (0, 1), value=_ANCHOR)
        return [Outer(chunk.mean(membership), chunk.mean(rows))]

    def apply(self, total: Total) -> None:
        """Each mean is drawn towards zero, the mean of all, as far as it is noise."""
        values = total.values.view(len(self._model.bank.sizes), -1)
        sums, sizes = values[:, :-1] / _FEATURES, values[:, -1].clamp(min=0) / _ANCHOR
        divisors = sizes.clamp(min=max(2 * total.noise / _ANCHOR, 1e-3))[:, None]
        power = sums.square().mean(1, keepdim=True).clamp(min=1e-30)
        trust = (1 - (total.noise / _FEATURES) ** 2 / power).clamp(min=0)
        for bank in (part for part in self.network.modules() if isinstance(part, Bank)):
            bank.prototypes.copy_(sums / divisors * trust)
            bank.sizes.copy_(sizes)
