"""A lower bound on ε, from guessing which made-up patients a site holds.

Each canary is in or out by a coin's toss, and the attacker guesses by the likelihood ratio. A study
that is μ-GDP, as every full-batch plan claims to be, keeps any guesser's accuracy below Φ(μ/2). A
Clopper–Pearson bound on the accuracy therefore bounds μ, and with it ε (Nasr et al. 2023).
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from scipy.special import betaincinv, ndtri
from torch import Tensor

from gnnmed.patients import Patient, save_graphs
from gnnmed.privacy import accounting
from gnnmed.study import Study
from gnnmed.terminal.progress import progress
from gnnmed.terminal.stopping import scratch_folder
from gnnmed_client.door import Door
from gnnmed_sim.audit.witness import TARGET, Sighting, cast, staged, witness

CONFIDENCE = 0.99

_A_RUN = 20
"""Canaries in one run. Their features are random, so they hardly mask one another."""
_CROWD = 20
"""Copies of one patient at the target site. If a canary can sway other patients' vectors, as it can
through a statistic of the cohort, then they all move the same way."""
_BYSTANDERS = 6
_WINDOWS = 4
_LOUDNESS = 10.0


@dataclass(frozen=True)
class CanaryBound:
    guesses: int
    right: int
    epsilon: float
    """The study's true ε is at least this, with 99 % confidence."""


def canary_bound(
    study: Study,
    patients: Sequence[Patient],
    *,
    guesses: int = 600,
    door: type[Door] = Door,
    seed: int | None = None,
) -> CanaryBound:
    study = staged(study)
    real = cast(study, patients, _BYSTANDERS)
    crowd = [replace(real[0], id=name, site=TARGET) for name in _ids(study, "crowd", _CROWD)]
    generator = torch.Generator()
    generator.seed() if seed is None else generator.manual_seed(seed)
    verdicts: list[bool] = []
    earlier: list[Sighting] = []
    for run in progress(range(-(-guesses // _A_RUN)), "Guessing canaries"):
        with scratch_folder() as folder:
            canaries = _canaries(study, real, folder, generator)
            inside = torch.rand(_A_RUN, generator=generator) < 0.5
            present = [*real, *crowd, *itertools.compress(canaries, inside)]
            own_seed = None if seed is None else seed * 2**20 + run
            sightings = witness(study, present, canaries, door=door, seed=own_seed)
        verdicts += ((_evidence(sightings, earlier, inside) > 0) == inside).tolist()
        earlier = sightings
    return CanaryBound(
        len(verdicts), sum(verdicts), lower_bound(sum(verdicts), len(verdicts), study.privacy.delta)
    )


def lower_bound(right: int, guesses: int, delta: float) -> float:
    accuracy = betaincinv(right, guesses - right + 1, 1 - CONFIDENCE) if right else 0.0
    return accounting.epsilon((2 * ndtri(accuracy)) ** 2, delta) if accuracy > 0.5 else 0.0


def _evidence(sightings: list[Sighting], earlier: list[Sighting], inside: Tensor) -> Tensor:
    """Each canary's log likelihood ratio, given where all the others are."""
    evidence = torch.zeros(len(inside), dtype=torch.float64)
    for seen, before in itertools.zip_longest(sightings, earlier[: len(sightings)]):
        residual = seen.residual if before is None else _less_echo(seen.residual, before.residual)
        energy = seen.shifts.square().sum(1)
        evidence += (seen.shifts @ residual + (inside.double() - 0.5) * energy) / seen.variance
    return evidence


def _less_echo(residual: Tensor, before: Tensor) -> Tensor:
    """Noise that an earlier run had too comes from a known seed, and can be taken away."""
    if residual.shape != before.shape or len(residual) < 10:
        return residual
    if torch.cosine_similarity(residual, before, dim=0) < 0.95:
        return residual
    return residual - before * (residual @ before) / (before @ before)


def _ids(study: Study, stem: str, count: int) -> list[str]:
    """Ids that fall in the training part."""
    names = (f"{stem}{number}" for number in itertools.count())
    return list(itertools.islice((n for n in names if study.split.part(n) == "train"), count))


def _canaries(
    study: Study, real: list[Patient], folder: Path, generator: torch.Generator
) -> list[Patient]:
    """Real patients' labels and edges with loud random features, the same in several windows."""
    layout, canaries = study.graph.layout, []
    for name, model in zip(_ids(study, "canary", _A_RUN), itertools.cycle(real), strict=False):
        graph = model.first_graph(dense=layout.dense)
        x = _LOUDNESS * torch.randn(graph.x.shape, generator=generator)
        graph.x = (x + x.T) / 2**0.5 if layout.symmetric else x
        save_graphs(folder / name, [graph] * _WINDOWS, dense=layout.dense)
        canaries.append(Patient(name, TARGET, folder / name, (folder / name).stat().st_size))
    return canaries
