"""Which part of a study a patient belongs to, whoever else is in the cohort."""

import hashlib
import json
import re
from typing import Literal, Self

from pydantic import Field, model_validator

from gnnmed.options import Options

Part = Literal["train", "calibration", "test"]
PARTS: tuple[Part, ...] = ("train", "calibration", "test")


def row_digest(patient: str) -> str | None:
    """A row with no id is known by its digest alone: its number depends on other patients."""
    found = re.fullmatch(r".*:[0-9]+#([0-9a-f]{10})", patient)
    return found[1] if found else None


class Split(Options):
    salt: str = ""
    """Public. A study that gives none uses its name."""
    test: float = Field(0.2, ge=0, lt=1)
    calibration: float = Field(0.1, gt=0, lt=1)
    """The share of the patients outside the test part."""
    fold: int = Field(0, ge=0)
    """Which slice of width `test` is the test part."""

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        if (self.fold + 1) * self.test > 1 + 1e-9:
            raise ValueError(f"There is no fold {self.fold} when each is {self.test} wide.")
        return self

    def part(self, patient: str) -> Part:
        patient = row_digest(patient) or patient
        digest = hashlib.sha256(json.dumps([self.salt, patient]).encode()).digest()
        first, second = (int.from_bytes(digest[at : at + 6]) / 2**48 for at in (0, 6))
        if self.test and int(first / self.test) == self.fold:
            return "test"
        return "calibration" if second < self.calibration else "train"
