"""A study as seen by the strongest attacker that the guarantee allows for.

That attacker is the coordinator, has `tolerate` sites on its side, and knows every record. It is
unsure only whether one suspect is at the target site. So from each total it can take away all that
it knows, and compare what is left with what the suspect would have added.
"""

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gnnmed.errors import InputError
from gnnmed.link.codes import Refusal
from gnnmed.link.protocol import Request
from gnnmed.options import parts_of
from gnnmed.patients import Patient
from gnnmed.privacy import ring
from gnnmed.privacy.noise import SecretRandom
from gnnmed.queries.base import Claim, Query
from gnnmed.queries.gradient import Gradient
from gnnmed.registry import Kind
from gnnmed.study import Study
from gnnmed_client.approval import OpenStudy
from gnnmed_client.door import Door
from gnnmed_client.workbench import Workbench
from gnnmed_sim.consortium import Consortium

TARGET, BYSTANDER = "target", "bystander"

_GREED = 15
"""How many times over the attacker asks for the training rounds, once the study is done."""


@dataclass(frozen=True)
class Sighting:
    """One release that reads the training part."""

    query: str
    residual: Tensor
    """What the coordinator received, less the exact sums. It should be pure noise."""
    shifts: Tensor
    """[suspects, values]: how the sums with each suspect differ from those without."""
    variance: float
    """What the noise's variance is claimed to be."""


class _Silence(SecretRandom):
    """A colluder's noise is known to the attacker, and so hides nothing."""

    def normal(self, count: int) -> Tensor:
        return torch.zeros(count, dtype=torch.float64)


class _WithoutDropout(TorchFunctionMode):
    """Worlds that differ by one suspect must differ in nothing else, and dropout's draws would."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        dropping = function is torch.nn.functional.dropout
        return arguments[0] if dropping else function(*arguments, **keywords or {})


@dataclass
class _Round:
    request: Request
    replies: dict[str, bytes] = field(default_factory=dict)
    sums: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    shifts: list[Tensor] = field(default_factory=list)
    by_site: bool = False


def witness(
    study: Study,
    patients: Sequence[Patient],
    suspects: Sequence[Patient],
    *,
    door: type[Door] = Door,
    seed: int | None = None,
) -> list[Sighting]:
    """Run `study` through `door`. Patients are at `TARGET` or `BYSTANDER`; suspects at `TARGET`."""
    held = [patient for patient in patients if patient.site == TARGET]
    neighbours = [
        [p for p in held if p != suspect] if suspect in held else [*held, suspect]
        for suspect in suspects
    ]
    signs = torch.tensor([[-1.0 if suspect in held else 1.0] for suspect in suspects])
    benches: list[Workbench] = []
    rounds: dict[int, _Round] = {}
    shared = study.privacy.noise == "shared"
    drops = any(m.plugin or getattr(m, "dropout", 0) for m in parts_of(study, Kind))

    class Watched(door):  # type: ignore[valid-type,misc]
        def __init__(self, site: str, *arguments: Any, random: Any, **options: Any) -> None:
            honest = site == TARGET or (site == BYSTANDER and shared)
            super().__init__(site, *arguments, random=random if honest else _Silence(), **options)

        def release(self, request: Request) -> bytes:
            self.noted = rounds.setdefault(request.terms.round, _Round(request))
            self.noted.replies[self.site] = reply = super().release(request)
            return reply

        def _sum(
            self,
            opened: OpenStudy,
            query: Query,
            claim: Claim,
            arguments: Mapping[str, Tensor],
            clip: float,
        ) -> Tensor:
            def exact(bench: Workbench) -> Tensor:
                with _WithoutDropout() if drops else contextlib.nullcontext():
                    other = replace(opened, workbench=bench)
                    return door._sum(self, other, query, claim, arguments, clip)

            total = exact(opened.workbench)
            self.noted.sums[self.site].append(total.clone())
            if self.site == TARGET and "train" in claim.parts:
                if not benches:
                    part = study.split.part
                    benches.extend(Workbench(other, part, opened.network) for other in neighbours)
                shifts = torch.stack([exact(bench) - total for bench in benches])
                self.noted.shifts.append(shifts * signs)
                self.noted.by_site = claim.by_site
            return total

    sites = [TARGET, BYSTANDER, *(f"colluder{n}" for n in range(study.privacy.tolerate * shared))]
    with Consortium(study, patients, sites=sites, seed=seed, door=Watched) as consortium:
        consortium.run()
        if study.private:
            _ask_for_more(list(consortium.doors.values()), rounds)
    return [_sight(noted) for noted in rounds.values() if noted.shifts]


def _ask_for_more(doors: list[Door], rounds: dict[int, _Round]) -> None:
    """A sound door refuses at once, since the budget is spent."""
    training = [r.request for r in rounds.values() if r.request.terms.query == Gradient.name]
    with contextlib.suppress(Refusal):
        for request in training * _GREED:
            terms = request.terms.model_copy(update={"round": max(rounds) + 1})
            for door in doors:
                door.release(replace(request, terms=terms))


def _sight(noted: _Round) -> Sighting:
    terms = noted.request.terms
    sites = [TARGET] if noted.by_site else terms.sites
    words = reduce(np.add, (np.frombuffer(noted.replies[site], "<u8") for site in sites))
    known = sum(total for site in sites for total in noted.sums[site])
    variance = len(noted.shifts) * terms.clip**2 / terms.cost if terms.cost else 1.0
    residual = ring.decode(words, clip=terms.clip) - known
    return Sighting(terms.query, residual, torch.stack(noted.shifts).sum(0), variance)


def staged(study: Study) -> Study:
    """The study as it is attacked: on full batches, among the attacker's few sites.

    The attacker also holds the weights still, since a model that has learnt a canary would get
    little gradient from it.
    """
    consortium = type(study.consortium)()
    training = study.training.model_copy(update={"sampling": 1.0, "learning_rate": 1e-6})
    return study.model_copy(update={"consortium": consortium, "training": training})


def cast(study: Study, patients: Sequence[Patient], count: int) -> list[Patient]:
    """Up to `count` training patients, from all over the cohort, as the bystander site."""
    training = [patient for patient in patients if study.split.part(patient.id) == "train"]
    if len(training) < 2:
        raise InputError("The audit needs two training patients or more.")
    chosen = training[:: max(1, len(training) // count)][:count]
    return [replace(patient, site=BYSTANDER) for patient in chosen]
