"""The group explanation: where the model finds evidence that points to test patients' true labels.

A mean of saliencies would light up for a model that had learnt only noise. Here each patient's
attributions are signed by their label, so a region's sum stays near zero unless what the model
sees there holds for patients it never trained on.
"""

from abc import abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from gnnmed.chunks import Chunk
from gnnmed.explanations.biomarkers import Support
from gnnmed.explanations.methods import signed_attribution
from gnnmed.explanations.probe import Attribution, gradient_of, matrix_blocks
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Query, Total
from gnnmed.study import Study

_MAIN, _MINOR = 0.9, 0.43
_BALANCE_SHARE, _EDGE_SHARE = 0.06, 0.16
_MOST_ENDS = 10


def _claim(study: Study, purpose: str, share: float) -> Claim | None:
    layout = study.layout
    if not (study.explanation.group and layout.dense and not layout.per_node and share):
        return None
    if layout.tabular and study.explanation.method != "integrated_gradients":
        return None  # The other methods weigh whole nodes.
    return Claim(purpose, ("test",), share=share * study.explanation.share)


def _edge_share(study: Study) -> float:
    has_edges = matrix_blocks(study.layout) and study.explanation.method != "grad_cam"
    return _EDGE_SHARE if has_edges else 0.0


class _Labelled(Query):
    prepared = False

    def _towards_label(self, chunk: Chunk) -> Tensor:
        """[cases, outputs], of length one: from the mean patient's outputs towards the label."""
        network = self.network.eval()
        graphs = network.inputs(chunk.graphs)
        graphs.x = torch.zeros_like(graphs.x)
        graphs = network.ready(graphs)
        slope = gradient_of(lambda outputs: network.task.loss(outputs, graphs), network(graphs)[0])
        return functional.normalize(-slope)


class Balance(_Labelled):
    """The mean of those directions. Taking it away keeps a rare label from passing for evidence."""

    name = "balance"

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        return _claim(study, "The balance of the test patients' labels", _BALANCE_SHARE)

    @property
    def size(self) -> int:
        return self.study.target.outputs + 1

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        both = functional.pad(self._towards_label(chunk) * _MAIN, (0, 1), value=_MINOR)
        return [chunk.mean(both * chunk.graphs.labelled[:, None])]

    def read(self, total: Total) -> Tensor:
        sums, patients = total.values[:-1], max(float(total.values[-1]) / _MINOR, 1)
        trust = (1 - len(sums) * total.noise**2 / sums.square().sum().clamp(min=1e-12)).clamp(min=0)
        mean = trust * sums / _MAIN / patients
        return mean / mean.norm().clamp(min=1)


class _Support(_Labelled):
    @property
    def arguments(self) -> dict[str, tuple[int, ...]]:
        return {"balance": (self.study.target.outputs,)}

    @abstractmethod
    def _values(self, found: Attribution, arguments: Mapping[str, Tensor]) -> Tensor: ...

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        balance = arguments["balance"]
        direction = (self._towards_label(chunk) - balance) / (1 + balance.norm())
        method = self.study.explanation.method
        found = signed_attribution(self.network, chunk.graphs, direction, method)
        length = direction.norm(dim=1, keepdim=True) * chunk.graphs.labelled[:, None]
        values = chunk.mean(functional.normalize(self._values(found, arguments)) * length)
        return [values * _MAIN, values.square() * _MINOR]

    def read(self, total: Total) -> Support:
        sums, squares = total.values.chunk(2)
        return Support(
            sums=(sums / _MAIN).tolist(),
            squares=(squares / _MINOR).tolist(),
            noise=total.noise / _MAIN,
            squares_noise=total.noise / _MINOR,
        )


class RegionSupport(_Support):
    name = "region_support"

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        share = 1 - _BALANCE_SHARE - _edge_share(study)
        word = "features" if study.layout.tabular else "regions"
        return _claim(study, f"Which {word} the model's right answers rest on", share)

    @property
    def size(self) -> int:
        layout = self.network.layout
        return 2 * (layout.features if layout.tabular else layout.shape[0])

    def _values(self, found: Attribution, arguments: Mapping[str, Tensor]) -> Tensor:
        if self.network.layout.tabular and found.features is not None:
            return found.features[:, 0]
        return found.regions


class EdgeSupport(_Support):
    """Among a few regions only: over all pairs, the noise would swamp every edge."""

    name = "edge_support"

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        return _claim(study, "Which edges among those regions they rest on", _edge_share(study))

    @property
    def ends(self) -> int:
        return min(_MOST_ENDS, self.network.layout.shape[0])

    @property
    def size(self) -> int:
        return self.ends * (self.ends - 1)

    @property
    def arguments(self) -> dict[str, tuple[int, ...]]:
        return {**super().arguments, "ends": (self.ends,)}

    def pairs(self, ends: Tensor) -> Tensor:
        """[edges, 2]"""
        return torch.combinations(ends.long().clamp(0, self.network.layout.shape[0] - 1))

    def _values(self, found: Attribution, arguments: Mapping[str, Tensor]) -> Tensor:
        assert found.edges is not None
        one, other = self.pairs(arguments["ends"]).T
        return found.edges[:, one, other]
