"""Figures of one site. Each is read site by site and kept there, and so has its whole noise."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar

import torch
from torch import Tensor

from gnnmed.adaptation.aligner import Moments
from gnnmed.adaptation.figures import anchored, kept
from gnnmed.adaptation.harmoniser import SIDE
from gnnmed.adaptation.profiles import profile_rows
from gnnmed.adaptation.states import linear_inputs
from gnnmed.adaptation.summaries import case_means, label_code, label_width, like_features
from gnnmed.chunks import Chunk
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Query
from gnnmed.splits import Part
from gnnmed.study import Study


class SiteFigure(Query):
    """Means over a site's training patients, or over all those of a site that only tests."""

    prepared = False
    purpose: ClassVar[str]
    before_testing: ClassVar[bool] = True
    """Whether a site that will not train needs the figure too."""

    @classmethod
    @abstractmethod
    def share(cls, study: Study) -> float: ...

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def rows(self, chunk: Chunk) -> Tensor:
        """[patients, width], of norm about one."""

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        tests = cls.before_testing and (study.consortium.test_only or study.frozen)
        parts: tuple[Part, ...] = ("train", "test") if tests else ("train",)
        share = cls.share(study)
        return Claim(cls.purpose, parts, share, by_site=True, remembers=True) if share else None

    @property
    def size(self) -> int:
        return 1 + self.width

    @property
    def arguments(self) -> dict[str, tuple[int, ...]]:
        return {"noise": ()}

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        site = self.network.site
        trained = [self.study.part(p.id, site.name) == "train" for p in chunk.patients]
        counted = torch.tensor(trained) | (not site.trains)
        count, rows = anchored(self.rows(chunk))
        return [count * counted, rows * counted[:, None]]

    def answer(
        self,
        private_sum: Callable[[], Tensor],
        arguments: Mapping[str, Tensor],
        memory: dict[str, Tensor],
    ) -> Tensor:
        total = private_sum()
        memory[self.name] = kept(total, float(arguments["noise"]))
        return total

    def _features(self, chunk: Chunk) -> Tensor:
        x = self.network.standardise(chunk.graphs.x)
        return chunk.mean(case_means(self.network.layout, chunk.graphs, x)).flatten(1)


class SiteProfile(SiteFigure):
    name = "site_profile"
    purpose = "This site's mix of labels and a short sketch of its features, to compare sites"

    @classmethod
    def share(cls, study: Study) -> float:
        return study.adaptation.profile + study.adaptation.share_of("labels")

    @property
    def _sketch(self) -> int:
        """Each further value makes the sketch truer, and adds its own noise."""
        return min(8 if self.study.private else 512, self.network.centre.numel())

    @property
    def width(self) -> int:
        return 1 + label_width(self.study.target) + self._sketch

    def rows(self, chunk: Chunk) -> Tensor:
        labelled = chunk.mean(chunk.graphs.labelled.float())
        codes = chunk.mean(label_code(self.study.target, chunk.graphs))
        return profile_rows(labelled, codes, self._features(chunk), self._sketch)


class SiteMeans(SiteFigure):
    name = "site_means"
    purpose = "This site's mean of each graph feature and covariate, to harmonise sites"

    @classmethod
    def share(cls, study: Study) -> float:
        return study.adaptation.share_of("means")

    @property
    def width(self) -> int:
        harmoniser = self.network.site.harmoniser
        return harmoniser.width + 2 * harmoniser.design.width + 1

    def rows(self, chunk: Chunk) -> Tensor:
        site = self.network.site
        features = self._features(chunk) / math.sqrt(site.harmoniser.width)
        design, known = site.harmoniser.design(chunk.graphs, labels=site.trains)
        known = known / math.sqrt(max(known.shape[1], 1))
        side = [chunk.mean(design), chunk.mean(known), features.square().sum(1, keepdim=True)]
        return torch.cat([features, torch.cat(side, dim=1) * SIDE], dim=1)


class SiteSpreads(SiteFigure):
    name = "site_spreads"
    purpose = "This site's variance of each graph feature, to harmonise sites"

    @classmethod
    def share(cls, study: Study) -> float:
        return study.adaptation.share_of("spreads")

    @property
    def width(self) -> int:
        return self.network.site.harmoniser.width

    def rows(self, chunk: Chunk) -> Tensor:
        site, layout, graphs = self.network.site, self.network.layout, chunk.graphs
        x = self.network.standardise(graphs.x)
        x = x - site.harmoniser.explained(graphs, labels=site.trains)
        if site.shift is not None:
            x = x - like_features(layout, graphs, site.shift[None])
        squares = chunk.mean(case_means(layout, graphs, x.square()))
        return squares.flatten(1) / (2 * math.sqrt(self.width))


class SiteStates(SiteFigure):
    name = "site_states"
    purpose = "This site's moments of the model's inner states, to align sites"
    prepared = True
    before_testing = False

    @classmethod
    def share(cls, study: Study) -> float:
        return study.adaptation.share_of("states")

    @property
    def aligner(self) -> Moments:
        assert isinstance(self.network.site.aligner, Moments)
        return self.network.site.aligner

    @property
    def width(self) -> int:
        return len(self.aligner.typical)

    def rows(self, chunk: Chunk) -> Tensor:
        with linear_inputs(self.network.model) as seen:
            outputs, _ = self.network.eval()(chunk.graphs)
        return chunk.mean(self.aligner.moments(chunk.graphs, outputs, seen))
