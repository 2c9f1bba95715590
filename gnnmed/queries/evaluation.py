"""How well the finished model does on the test patients: all of them, by site, and by subgroup."""

import copy
from abc import abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor

from gnnmed.chunks import Chunk
from gnnmed.estimates import Tally
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Query, Total
from gnnmed.study import Study

_SHARE = 0.2


class _Tallies(Query):
    @property
    def size(self) -> int:
        return self.study.target.tally_size

    def _tallies(self, chunk: Chunk) -> Tensor:
        outputs, _ = self.network.eval()(chunk.graphs)
        graphs = copy.copy(chunk.graphs)
        graphs.owner = chunk.owner  # For a task that scores a patient's cases together.
        tally = self.study.target.tally(outputs, graphs, self.network.threshold)
        return tally.to(outputs.device) * chunk.graphs.labelled[:, None]

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        return [chunk.mean(self._tallies(chunk))]

    @abstractmethod
    def read(self, total: Total) -> dict[str, Tally]:
        """The tally of each group of patients, by its name."""


class Evaluation(_Tallies):
    name = "evaluation"

    @classmethod
    def claim(cls, study: Study) -> Claim:
        return Claim("Histograms of the model's results on test patients", ("test",))

    def read(self, total: Total) -> dict[str, Tally]:
        return {"all": Tally(values=total.values.tolist(), noise=total.noise)}


class SiteEvaluation(_Tallies):
    name = "site_evaluation"

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        if not study.evaluation.by_site:
            return None
        purpose = "Histograms of the model's results at each site"
        return Claim(purpose, ("test",), share=_SHARE, by_site=True)

    def read(self, total: Total) -> dict[str, Tally]:
        noise = total.noise / len(total.sites) ** 0.5
        replies = sorted(total.by_site.items())
        return {site: Tally(values=values.tolist(), noise=noise) for site, values in replies}


class SubgroupEvaluation(_Tallies):
    name = "subgroup_evaluation"

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        if not study.evaluation.subgroups:
            return None
        purpose = f"Histograms of the model's results by {', '.join(study.evaluation.subgroups)}"
        return Claim(purpose, ("test",), share=_SHARE)

    @property
    def size(self) -> int:
        return len(subgroup_names(self.study)) * self.study.target.tally_size

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        study, blocks = self.study, []
        for name, levels in subgroup_levels(study, chunk.graphs.variables).items():
            count = len(study.evaluation.names(name, study.variables[name]))
            blocks.append(levels[:, None] == torch.arange(count))
        member = torch.cat(blocks, dim=1) / self._scale
        return [chunk.mean(member[:, :, None] * self._tallies(chunk)[:, None])]

    @property
    def _scale(self) -> float:
        """A case is in one subgroup of each variable."""
        return len(self.study.evaluation.subgroups) ** 0.5

    def read(self, total: Total) -> dict[str, Tally]:
        names = subgroup_names(self.study)
        rows = (total.values.view(len(names), -1) * self._scale).tolist()
        noise = total.noise * self._scale
        return {name: Tally(values=row, noise=noise) for name, row in zip(names, rows, strict=True)}


def subgroup_names(study: Study) -> list[str]:
    options = study.evaluation
    return [
        f"{name}: {level}"
        for name in options.subgroups
        for level in options.names(name, study.variables[name])
    ]


def subgroup_levels(study: Study, variables: Tensor) -> dict[str, Tensor]:
    """For each variable, the position of every case's subgroup, or −1 where it is missing."""
    levels = {}
    for name in study.evaluation.subgroups:
        values = variables[:, list(study.variables).index(name)]
        edges = torch.tensor(study.evaluation.edges(name, study.variables[name]))
        levels[name] = torch.where(values.isnan(), -1, (values[:, None] >= edges).sum(1))
    return levels
