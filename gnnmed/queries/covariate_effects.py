"""What covariates do to each feature: a regression within sites, summed over all of them."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from gnnmed.adaptation.figures import read_figure
from gnnmed.adaptation.harmoniser import SIDE
from gnnmed.adaptation.summaries import case_means
from gnnmed.chunks import Chunk
from gnnmed.privacy.clipping import Vectors
from gnnmed.queries.base import Claim, Query, Total
from gnnmed.study import Study


class CovariateEffects(Query):
    name = "covariate_effects"
    prepared = False

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        share = study.adaptation.share_of("effects")
        return (
            Claim("How covariates bear on each graph feature", ("train",), share) if share else None
        )

    @property
    def size(self) -> int:
        harmoniser = self.network.site.harmoniser
        return harmoniser.design.width * (harmoniser.design.width + harmoniser.width)

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        site, graphs = self.network.site, chunk.graphs
        harmoniser = site.harmoniser
        if "site_means" not in site.memory:  # It was absent then, and has no mean to go by.
            return [torch.zeros(len(chunk.patients), self.size)]
        design, known = harmoniser.design(graphs, labels=True)
        figure = read_figure(site.memory["site_means"].to(design.device))
        design = design - known * harmoniser.covariate_means(figure)
        x = case_means(self.network.layout, graphs, self.network.standardise(graphs.x)).flatten(1)
        both = torch.cat([design * SIDE, x / math.sqrt(harmoniser.width)], dim=1)
        return [chunk.mean(design[:, :, None] * both[:, None])]

    def read(self, total: Total) -> Tensor:
        """[covariates, *shape]. A combination that varies less than the noise has no effect."""
        harmoniser = self.network.site.harmoniser
        columns, scale = harmoniser.design.width, math.sqrt(harmoniser.width)
        gram, products = total.values.view(columns, -1).tensor_split([columns], dim=1)
        sizes, axes = torch.linalg.eigh((gram + gram.T) / (2 * SIDE))
        floor = max(3 * total.noise * math.sqrt(columns) / SIDE, 1e-5 * float(sizes.max()), 1e-3)
        effects = torch.zeros(columns, *harmoniser.shape, dtype=torch.float64)
        for size, axis in zip(sizes.tolist(), axes.T, strict=True):
            if size > floor:
                effect = (axis @ products).view(harmoniser.shape) * scale / size
                effect = harmoniser.denoised(effect, total.noise * scale / size)
                effects += axis[:, None, None] * effect
        return effects
