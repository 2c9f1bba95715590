"""A round of training."""

from collections.abc import Callable, Mapping
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from gnnmed.chunks import Chunk
from gnnmed.privacy.accounting import Sampling
from gnnmed.privacy.clipping import Vectors
from gnnmed.privacy.gradients import patient_gradients
from gnnmed.pyg import Data
from gnnmed.queries.base import Claim, Query
from gnnmed.strategies.base import LocalStep
from gnnmed.study import Study


class Gradient(Query):
    name = "gradient"

    @classmethod
    def claim(cls, study: Study) -> Claim | None:
        training, sampling = study.training, None
        if training.sampling < 1 and training.steps:
            sampling = Sampling(training.sampling, training.steps * training.local_steps)
        return Claim(
            "Updates to the model's weights",
            ("train",),
            sums=training.local_steps,
            sampling=sampling,
            by_site=study.strategy.needs == "updates",
            remembers=study.strategy.remembers,
        )

    @cached_property
    def size(self) -> int:
        return self.network.size

    @property
    def arguments(self) -> dict[str, tuple[int, ...]]:
        """For local steps: their rate and optimiser, a typical site's size, the last gradient."""
        if self.study.training.local_steps == 1:
            return {}
        last = {"last": (self.size,)} if self.study.strategy.remembers else {}
        return {"rate": (), "adam": (), "typical": (), **last}

    def vectors(self, chunk: Chunk, arguments: Mapping[str, Tensor]) -> Vectors:
        if not self.network.training:
            self.network.train()
        return patient_gradients(self.network, chunk, lambda: self.loss(chunk.graphs))

    def loss(self, graphs: Data) -> Tensor:
        return self.network.loss(graphs)

    @torch.no_grad()
    def answer(
        self,
        private_sum: Callable[[], Tensor],
        arguments: Mapping[str, Tensor],
        memory: dict[str, Tensor],
    ) -> Tensor:
        """The site's change of weights, in the units of a sum of gradients."""
        steps = self.study.training.local_steps
        if steps == 1:
            return private_sum()
        rate = max(float(arguments["rate"]), 1e-12)
        typical = max(float(arguments["typical"]), 1.0)
        patients = max(float(memory.get("patients", typical)) * self.study.training.sampling, 0.0)
        # A small site takes shorter steps, or it would follow little but its own noise.
        divisor = max(patients, typical)
        lag: Tensor | float = 0.0
        if "gradient" in memory:
            lag = (patients * arguments["last"] - memory["gradient"]) / divisor

        start = parameters_to_vector(self.network.parameters())
        drift, mean = torch.zeros(2, self.size, dtype=torch.float64)
        optimiser = (torch.optim.Adam if arguments["adam"] else torch.optim.SGD)([drift], rate)
        for _ in range(steps):
            total = private_sum()
            mean += total / steps
            correction = self.study.strategy.correction(LocalStep(drift, rate, lag))
            drift.grad = total / divisor + correction
            optimiser.step()
            vector_to_parameters(start + drift.to(start), self.network.parameters())
        memory["gradient"] = mean.float()
        return -drift / rate * (patients if arguments["adam"] else divisor)
