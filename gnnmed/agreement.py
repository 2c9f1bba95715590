"""A study together with the sites that run it: the thing that an administrator approves."""

import hashlib
import json
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from gnnmed import plugins
from gnnmed.errors import InputError, nearest
from gnnmed.options import Digest, Options, validate
from gnnmed.study import Study
from gnnmed.version import PROTOCOL, SAME_VERSION

MOST_SITES = 2000


class Agreement(Options):
    study: Study
    roster: dict[str, Digest] = Field(min_length=1, max_length=MOST_SITES)
    """Each site's public X25519 key, by name."""
    nonce: str = ""
    """Tells two runs of one study apart, so that they share no mask."""
    ledgers: dict[str, str] = {}
    """The identity of each site's ledger. One that has lost entries takes no earlier study."""
    protocol: int = PROTOCOL

    @model_validator(mode="after")
    def _roster_is_enough(self) -> Self:
        if len(set(self.roster.values())) < len(self.roster):
            raise ValueError("Two sites on the roster have the same key.")
        for site in self.study.consortium.test_only:
            if site not in self.roster:
                hint = nearest(site, self.roster)
                raise ValueError(f'consortium.test_only names "{site}", which is no site. {hint}')
        if self.quorum <= self.tolerated:
            raise ValueError(
                f"consortium.quorum is {self.quorum}, but it must exceed privacy.tolerate "
                f"({self.tolerated})."
            )
        if self.quorum > len(self.trainers):
            raise ValueError(
                f"A round needs {self.quorum} sites, but there are only {len(self.trainers)} "
                "that train. Add sites, lower consortium.quorum or privacy.tolerate, or set "
                'privacy.noise = "site".'
            )
        return self

    @property
    def tolerated(self) -> int:
        """The colluding sites that the noise must allow for."""
        return self.study.privacy.tolerate if self.study.privacy.noise == "shared" else 0

    @property
    def trainers(self) -> list[str]:
        """The sites that hold training patients, and make a quorum. All, if none need train."""
        if self.study.frozen:
            return sorted(self.roster)
        return sorted(set(self.roster) - set(self.study.consortium.test_only))

    @property
    def quorum(self) -> int:
        half = (len(self.trainers) + 1) // 2
        return self.study.consortium.quorum or max(self.tolerated + 1, half)

    @cached_property
    def text(self) -> str:
        """Canonical JSON, which fixes every default. No later release writes it otherwise."""
        return json.dumps(self.model_dump(mode="json"), sort_keys=True, separators=(",", ":"))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    def site_variance(self, sites: int, *, whole: bool) -> float:
        """The share of σ² that each of `sites` sites adds to a sum."""
        if not self.study.private:
            return 0.0
        if whole or self.study.privacy.noise == "site":
            return 1.0
        return 1 / (sites - self.tolerated)


@lru_cache(maxsize=8)
def parse_agreement(text: str, public: Path, allowed: tuple[str, ...] | None = None) -> Agreement:
    """The inverse of `Agreement.text`, with the study's public files kept in `public`.

    `allowed` names the only plug-ins that it may load.
    """
    content, context = json.loads(text), {"folders": [public], "resolved": True}
    if (protocol := content.get("protocol")) not in range(1, PROTOCOL + 1):
        raise _other_protocol(protocol)
    with plugins.only(allowed):
        return validate(Agreement, content, file="the study", context=context)


def runnable_agreement(
    text: str, digest: str, public: Path, allowed: tuple[str, ...] | None = None
) -> Agreement:
    """As `parse_agreement`, if this gnnmed can run it as the very study that has `digest`."""
    agreement = parse_agreement(text, public, allowed)
    if agreement.protocol != PROTOCOL:
        raise _other_protocol(agreement.protocol)
    if agreement.digest != digest:
        rule = "This gnnmed would fill in or read the study otherwise than it is written."
        raise InputError(rule, mend=SAME_VERSION)
    return agreement


def _other_protocol(protocol: object) -> InputError:
    rule = f"The study uses protocol {protocol!r}, and this gnnmed {PROTOCOL}."
    return InputError(rule, mend=SAME_VERSION)
