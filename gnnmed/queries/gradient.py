"""A round of training."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from gnnmed.chunks import Chunk
from gnnmed.privacy.accounting import Sampling
from gnnmed.privacy.clipping import Vectors
from gnnmed.privacy.gradients import patient_gradients
from gnnmed.queries.base import Claim, Query
from gnnmed.study import Study


class Gradient(Query):
    name = "gradient"

    @classmethod
    def claim(cls, study: Study) -> Claim:
        training, sampling = study.training, None
        if training.sampling < 1 and training.steps:
            sampling = Sampling(training.sampling, training.steps * training.local_steps)
        purpose = "Updates to the model's weights"
        return Claim(purpose, ("train",), sums=training.local_steps, sampling=sampling)

    @property
    def size(self) -> int:
        return self.network.size

    @property
    def arguments(self) -> dict[str, tuple[int, ...]]:
        return {"local_rate": ()}

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        self.network.train()
        return patient_gradients(self.network, chunk, lambda: self.network.loss(chunk.graphs))

    def answer(
        self,
        private_sum: Callable[[], Tensor],
        arguments: Mapping[str, Tensor],
        memory: dict[str, Tensor],
    ) -> Tensor:
        """The sum of the gradients along the site's own path: its change of weights, rescaled."""
        path = private_sum()
        if self.study.training.local_steps > 1:
            start = parameters_to_vector(self.network.parameters()).detach()
            for _ in range(self.study.training.local_steps - 1):
                with torch.no_grad():
                    moved = start - (arguments["local_rate"] * path).to(start)
                    vector_to_parameters(moved, self.network.parameters())
                path = path + private_sum()
        return path
