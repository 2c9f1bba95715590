"""Sites and a coordinator for one study, with the same doors, masks and ledgers as in hospitals."""

import hashlib
import json
import math
import secrets
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.clientapp import ClientApp

from gnnmed.agreement import Agreement
from gnnmed.link.flower import new_context
from gnnmed.link.wire import FIRST_NODE
from gnnmed.options import validate
from gnnmed.patients import Patient
from gnnmed.plan import Plan
from gnnmed.privacy.masks import Masker
from gnnmed.privacy.noise import SecretRandom
from gnnmed.public_file import keep_public_file, public_files
from gnnmed.study import Study
from gnnmed_client.app import client_app
from gnnmed_client.approval import approve
from gnnmed_client.budget import Budget
from gnnmed_client.door import Door
from gnnmed_client.ledger import Ledger
from gnnmed_server.app import server_app
from gnnmed_server.attendance import Watch
from gnnmed_server.procedure import Outcome
from gnnmed_sim.grid import LocalGrid


class _Clock:
    """Time that passes only when the coordinator waits, and then at once."""

    now = 0.0

    def monotonic(self) -> float:
        return self.now

    def sleep(self, seconds: float) -> None:
        self.now += seconds


class Consortium:
    """Use it in a `with` block. `door` and `grid` let a caller watch or disturb the study."""

    def __init__(
        self,
        study: Study,
        patients: Sequence[Patient],
        *,
        sites: Sequence[str] = (),
        seed: int | None = None,
        door: Callable[..., Door] = Door,
        grid: Callable[[ClientApp, list[int]], LocalGrid] = LocalGrid,
    ) -> None:
        """`sites` adds sites that may have no patients."""
        held: dict[str, list[Patient]] = defaultdict(list, {site: [] for site in sites})
        for patient in patients:
            held[patient.site].append(patient)
        self._seed, self._split = seed, study.split
        maskers = {
            site: Masker(X25519PrivateKey.from_private_bytes(self._key("mask", site)))
            for site in sorted(held)
        }
        roster = {site: masker.public_key for site, masker in maskers.items()}
        self.agreement = validate(Agreement, {"study": study, "roster": roster}, file=study.name)

        self._folder = tempfile.TemporaryDirectory(prefix="gnnmed-")
        folder = Path(self._folder.name)
        for file in public_files(study):
            keep_public_file(folder, file.name, file.path.read_bytes())
        self.doors: dict[int, Door] = {}
        for node, (site, masker) in enumerate(maskers.items(), FIRST_NODE):
            ledger = Ledger.create(folder / f"{node}.sqlite", throwaway=True)
            approve(ledger, self.agreement, held[site], lifetime=Budget(math.inf, 1))
            random = None if seed is None else SecretRandom(self._key("noise", site))
            self.doors[node] = door(site, ledger, masker, folder, random=random)
        self.grid = grid(client_app(lambda context: self.doors[context.node_id]), list(self.doors))

    def _key(self, *purpose: str) -> bytes:
        if self._seed is None:
            return secrets.token_bytes(32)
        return hashlib.sha256(
            json.dumps([self._seed, self._split.fold, *purpose]).encode()
        ).digest()

    def run(self) -> Outcome:
        outcomes: list[Outcome] = []
        seed = None if self._seed is None else int.from_bytes(self._key("weights")[:7])
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int.from_bytes(self._key("dropout")[:7]))
            app = server_app(
                self.agreement, outcomes.append, seed=seed, watch=Watch(clock=_Clock())
            )
            app(self.grid, new_context())
        return outcomes[0]

    def epsilon(self) -> float | None:
        """The most that any patient has spent, by the sites' own ledgers."""
        if not self.agreement.study.private:
            return None
        plan = Plan(self.agreement.study)
        spent = (door.ledger.costs(self.agreement.digest) for door in self.doors.values())
        return max(max(plan.epsilon(costs).values()) for costs in spent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for door in self.doors.values():
            door.ledger.close()
        self.doors.clear()  # Frees their graphs now, not at the next collection of cycles.
        self._folder.cleanup()
