"""The canary audit stays under a sound study's ε, and rises above it for each planted fault."""

import pytest
import torch

from gnnmed.chunks import Chunk
from gnnmed.privacy.clipping import clipped_sum
from gnnmed.privacy.noise import SecretRandom
from gnnmed_client.door import Door
from gnnmed_client.ledger import Ledger
from gnnmed_sim.audit.canaries import canary_bound, lower_bound

SHORT = [
    "privacy.epsilon=3",
    "training.steps=1",
    "evaluation.by_site=false",
    "explanation.group=false",
]


def bound(files, *settings, guesses=120, **options):
    study = files.study(*SHORT, *settings)
    return canary_bound(study, files.patients(study), guesses=guesses, seed=0, **options).epsilon


def test_the_bound_follows_the_gaussian_trade_off():
    assert lower_bound(0, 100, 1e-5) == lower_bound(55, 100, 1e-5) == 0
    assert 2.97 < lower_bound(6_404_000, 10**7, 1e-5) < 3  # Φ(μ/2) is 0.6404 at ε = 3.


def test_the_bound_is_sharp_and_stays_under_the_claim(files_of):
    assert 1.5 < bound(files_of("connectome"), guesses=600) <= 3


@pytest.mark.parametrize(
    ("scenario", "setting"),
    [
        ("connectome", "privacy.noise=site"),
        ("connectome_repeated_scans", "model={kind='gcn', dropout=0.5}"),
        ("table_population", "privacy.noise=shared"),
        ("connectome_harmonised", "privacy.noise=shared"),
    ],
)
def test_sound_studies_stay_under_the_claim(files_of, scenario, setting):
    assert bound(files_of(scenario), setting) <= 3


def test_the_attack_succeeds_with_privacy_off(files_of):
    assert bound(files_of("connectome"), "privacy.noise=off", guesses=60) > 10


class QuarterNoise(Door):
    def __init__(self, *arguments, random):
        class Weak(SecretRandom):
            def normal(self, count):
                return random.normal(count) / 4

        super().__init__(*arguments, random=Weak())


class KnownSeed(Door):
    def __init__(self, site, *arguments, random):
        super().__init__(site, *arguments, random=SecretRandom(site.encode().ljust(32)))


class ClipsEachWindow(Door):
    def _sum(self, study, query, claim, arguments, clip):
        def clipped(chunk):
            owners = [chunk.patients[at] for at in chunk.owner]
            vectors = query.vectors(
                Chunk(owners, chunk.graphs, torch.arange(chunk.cases)), arguments
            )
            return clipped_sum(vectors, clip=clip, patients=chunk.cases)[0]

        sums = study.workbench.run(clipped, claim.parts, prepared=query.prepared)
        return sum(sums, torch.zeros(query.size, dtype=torch.float64))


class ForgetsItsSpending(Door):
    def __init__(self, site, ledger, *arguments, random):
        ledger.__class__ = type("Forgetful", (Ledger,), {"costs": lambda self, digest: {}})
        super().__init__(site, ledger, *arguments, random=random)


class CentresOnItsExactMean(Door):
    def _sum(self, study, query, claim, arguments, clip):
        held = list(study.workbench.run(lambda c: c.graphs.x, ["train"], prepared=False))
        if held:
            study.network.centre.copy_(torch.cat(held).mean(0))
        return super()._sum(study, query, claim, arguments, clip)


@pytest.mark.parametrize(
    "door", [QuarterNoise, KnownSeed, ClipsEachWindow, ForgetsItsSpending, CentresOnItsExactMean]
)
def test_each_planted_fault_is_caught(files_of, door):
    assert bound(files_of("connectome"), door=door) > 3
