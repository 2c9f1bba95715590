"""An attempt to rebuild one patient's graph from what the coordinator receives.

The attacker knows every other record (Balle, Cherubin and Hayes 2022), and reads the release that
holds the features themselves: their sum, from which the study takes its centre.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from gnnmed.patients import Patient
from gnnmed.queries.moments import Centre
from gnnmed.study import Study
from gnnmed_client.door import Door
from gnnmed_sim.audit.witness import TARGET, cast, staged, witness

_PATIENTS = 40


def reconstruct(
    study: Study, patients: Sequence[Patient], *, door: type[Door] = Door, seed: int | None = None
) -> float | None:
    """The correlation of the rebuilt features with the victim's, each less the others' mean.

    None if the study releases no sum of whole graphs.
    """
    if not study.graph.layout.dense or Centre.claim(study) is None:
        return None
    study = staged(study)
    first, *others = cast(study, patients, _PATIENTS)
    victim = replace(first, site=TARGET)
    sightings = witness(study, [victim, *others], [victim], door=door, seed=seed)
    seen = [sighting for sighting in sightings if sighting.query == Centre.name]
    residual = torch.stack([sighting.residual[:-1] for sighting in seen]).mean(0)
    shape = study.graph.layout.shape[0], study.graph.layout.features

    def features(patient: Patient) -> torch.Tensor:
        x = patient.stacked()["x"].double().mean(0)
        return x.mean(1) if x.ndim == 3 else x

    # The attacker is even told the victim's scale, which clipping would otherwise hide.
    truth, shift = features(victim), seen[0].shifts[0, :-1]
    rebuilt = (residual + shift).view(shape) * truth.norm() / shift.norm()
    if study.graph.layout.symmetric:
        rebuilt = (rebuilt + rebuilt.T) / 2
    usual = torch.stack([features(patient) for patient in others]).mean(0)
    pair = torch.stack([truth - usual, rebuilt - usual]).flatten(1)
    return float(pair.corrcoef()[0, 1].nan_to_num(0))
