"""Strategies that add the sites' updates up."""

from pydantic import Field
from torch import Tensor

from gnnmed.strategies.base import LocalStep, Strategy, strategies


@strategies.register
class FedSGD(Strategy):
    """One step a round: the same model as pooled training would give."""

    kind: str = "fedsgd"

    def check(self, local_steps: int) -> None:
        if local_steps > 1:
            raise ValueError(
                'FedSGD takes one step a round. Remove training.local_steps, or use "fedavg".'
            )


@strategies.register
class FedAvg(Strategy):
    """Several steps at each site, then a mean weighted by patients (McMahan et al. 2017)."""

    kind: str = "fedavg"

    def local_steps(self, *, shared: bool) -> int:
        return 1 if shared else 3


class _Corrected(FedAvg):
    def check(self, local_steps: int) -> None:
        if local_steps == 1:
            raise ValueError(
                f'strategy.kind = "{self.kind}" corrects the steps that a site takes alone. It '
                'needs privacy.noise = "site" and training.local_steps above 1.'
            )


@strategies.register
class FedProx(_Corrected):
    """Local steps are drawn back by a penalty μ/2·‖w − w₀‖² (Li et al. 2020)."""

    kind: str = "fedprox"
    mu: float = Field(0.01, ge=0)

    def correction(self, step: LocalStep) -> Tensor:
        """The penalty's implicit step, which is stable at any μ and any rate."""
        return step.drift * (self.mu / (1 + self.mu * step.rate))


@strategies.register
class Scaffold(_Corrected):
    """Control variates steer local steps the consortium's way (Karimireddy et al. 2020)."""

    remembers = True

    kind: str = "scaffold"

    def correction(self, step: LocalStep) -> Tensor | float:
        return step.lag
