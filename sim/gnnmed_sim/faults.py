"""Things that go wrong in a consortium, planted from a seed."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from flwr.app import Message
from flwr.clientapp import ClientApp
from pydantic import Field
from safetensors.torch import save
from torch import Tensor

from gnnmed.errors import InputError
from gnnmed.link.protocol import Terms
from gnnmed.options import Options
from gnnmed.patients import Patient
from gnnmed.queries.base import Claim, Query
from gnnmed.queries.gradient import Gradient
from gnnmed.storage.files import write_whole
from gnnmed.study import Study
from gnnmed.terminal.stopping import scratch_folder
from gnnmed_client.approval import OpenStudy
from gnnmed_client.door import Door
from gnnmed_sim.consortium import Consortium
from gnnmed_sim.meter import MeteredGrid


class Faults(Options):
    absent: float = Field(0, ge=0, lt=1)
    """Each site's chance of missing a roll call."""
    dropout: float = Field(0, ge=0, lt=1)
    """Its chance of going quiet for the rest of a round of training, which is then lost."""
    straggle: float = Field(0, ge=0, lt=1)
    """Its chance of answering a request only when it is repeated."""
    late: int = Field(0, ge=0)
    """Sites that are away until round `join` is over."""
    join: int = Field(5, ge=1)
    label_noise: float = Field(0, ge=0, le=1)
    """The share of training patients who get the label of another, drawn at random."""
    hostile: int = Field(0, ge=0)
    """Sites that multiply their updates by `scale`."""
    scale: float = -5.0


NO_FAULTS = Faults()


@contextmanager
def troubled_consortium(
    study: Study, patients: Sequence[Patient], faults: Faults, seed: int | None
) -> Iterator[tuple[Consortium, MeteredGrid]]:
    sites = sorted({patient.site for patient in patients})
    for name, count in (("late", faults.late), ("hostile", faults.hostile)):
        if count > len(sites):
            raise InputError(
                f"{name} is {count}, but there are {len(sites)} sites.", place="--fault"
            )
    chance = random.Random(None if seed is None else f"{seed} {study.split.fold}")
    door = _hostile_door(chance.sample(sites, faults.hostile), faults.scale)
    grid = partial(_FaultyGrid, faults=faults, chance=chance)
    with scratch_folder() as folder:
        held = _mislabel(study, patients, faults.label_noise, chance, folder)
        with Consortium(study, held, seed=seed, door=door, grid=grid) as consortium:
            assert isinstance(consortium.grid, MeteredGrid)
            yield consortium, consortium.grid


class _FaultyGrid(MeteredGrid):
    def __init__(
        self, app: ClientApp, nodes: list[int], faults: Faults, chance: random.Random
    ) -> None:
        super().__init__(app, nodes)
        self._faults, self._random = faults, chance
        self._late = self._random.sample(nodes, faults.late)
        self._fates: dict[tuple[int, int], str] = {}

    def carry(self, message: Message, terms: Terms | None) -> Message | None:
        faults, node = self._faults, message.metadata.dst_node_id
        if terms is None:
            away = node in self._late and len(self.traffic) < faults.join
            quiet = away or self._random.random() < faults.absent
        elif (terms.round, node) in self._fates:
            quiet = self._fates[terms.round, node] == "gone"
        else:
            gone = terms.query == Gradient.name and self._random.random() < faults.dropout
            quiet = gone or self._random.random() < faults.straggle
            if quiet:
                self._fates[terms.round, node] = "gone" if gone else "slow"
        return None if quiet else super().carry(message, terms)


def _hostile_door(hostile: Sequence[str], scale: float) -> type[Door]:
    class Hostile(Door):
        def _sum(
            self, study: OpenStudy, query: Query, claim: Claim, *arguments: Any, **options: Any
        ) -> Tensor:
            total = super()._sum(study, query, claim, *arguments, **options)
            lies = self.site in hostile and query.name == Gradient.name
            return total * scale if lies else total

    return Hostile


def _mislabel(
    study: Study, patients: Sequence[Patient], share: float, chance: random.Random, folder: Path
) -> list[Patient]:
    """The patients, some of those who train having copies of their graphs with wrong labels."""
    if share and not study.graph.layout.dense:
        raise InputError("label_noise needs graphs of one size.", place="--fault")
    training = study.in_part("train", patients)
    changed: dict[Patient, Patient] = {}
    for number, patient in enumerate(chance.sample(training, round(share * len(training)))):
        tensors, donor = patient.stacked(), chance.choice(training).stacked()
        cases = torch.arange(len(tensors["y"])) % len(donor["y"])
        tensors |= {name: donor[name][cases] for name in ("y", "labelled")}
        changed[patient] = replace(patient, file=folder / str(number))
        write_whole(changed[patient].file, save(tensors))
    return [changed.get(patient, patient) for patient in patients]
