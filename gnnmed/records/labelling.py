"""Labels that belong to a patient rather than to each of their records."""

import hashlib
from dataclasses import replace

import torch
from torch import Tensor

from gnnmed.pyg import scatter
from gnnmed.readers.cells import NOT_AVAILABLE, fold
from gnnmed.records.record import Record


def with_one_label(columns: list[str], records: list[Record]) -> list[Record]:
    """A patient's records, each with the label that any of them gives."""
    shared: dict[str, Record] = {}
    for record in records:
        for column in columns:
            text = fold(record.fields[column] or "")
            if not text or text in NOT_AVAILABLE:
                continue
            first = shared.setdefault(column, record)
            if text != fold(first.fields[column] or ""):
                rule = (
                    f'Patient "{record.patient}" has {column} "{record.fields[column]}" here and '
                    f'"{first.fields[column]}" in {first.origin}.'
                )
                raise record.error(rule, 'Make them agree, or set target.per = "record".')
    label = {column: record.fields[column] for column, record in shared.items()}
    return [replace(record, fields={**record.fields, **label}) for record in records]


def person_tag(record: Record) -> Tensor:
    """A number that a patient's cases share, and by which they are known in any batch."""
    digest = hashlib.sha256(repr((record.site, record.patient)).encode()).digest()
    return torch.tensor(int.from_bytes(digest[:8], signed=True))


def pooled(outputs: Tensor, person: Tensor) -> Tensor:
    """Each case with the mean outputs of its patient's cases."""
    owner = person.unique(return_inverse=True)[1]
    return scatter(outputs, owner, reduce="mean")[owner]
