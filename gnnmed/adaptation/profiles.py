"""How far each site lies from the rest, in features and in labels.

A patient's profile is a label code and a unit-length sketch of their features. The distance
between two means of them is cleared of what privacy noise and sampling would give on their own.
"""

import math
import operator
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gnnmed.adaptation.figures import ANCHOR, REST
from gnnmed.adaptation.summaries import class_shares, label_width
from gnnmed.sketches import sketch
from gnnmed.tasks.base import Task
from gnnmed.tasks.classes import Classes

_LABELLED, _LABELS, _FEATURES = 0.4, 0.7, 0.59
_USUAL_MIX, _MIX_SPREAD = 0.02, 0.1
"""The share of the labels' variance that lies between sites, before any figure is seen."""


class Sums(NamedTuple):
    """A total of vectors of norm one at most, and their number, each with its noise's variance."""

    total: Tensor
    total_noise: float
    number: float
    number_noise: float

    @property
    def patients(self) -> float:
        return max(self.number, 2 * math.sqrt(self.number_noise), 1e-6)

    @property
    def mean(self) -> Tensor:
        return self.total / self.patients

    @property
    def doubt(self) -> float:
        """The squared relative error of the count."""
        return self.number_noise / self.patients**2

    def without(self, part: "Sums") -> "Sums":
        return Sums._make(map(operator.sub, self, part))

    def error(self, centre: Tensor) -> float:
        """The mean's expected squared distance from `centre`, if the site were like any other."""
        length = min(float(centre.square().sum()), 1)
        privacy = len(centre) * self.total_noise / self.patients**2 + length * self.doubt
        return privacy + (1 - length) / self.patients


def together(parts: Collection[Sums]) -> Sums:
    return Sums._make(sum(values) for values in zip(*parts, strict=True))


def profile_rows(labelled: Tensor, codes: Tensor, features: Tensor, width: int) -> Tensor:
    sketches = functional.normalize(sketch(features.flatten(1), width))
    return torch.cat([labelled[:, None] * _LABELLED, codes * _LABELS, sketches * _FEATURES], dim=1)


def read_profile(task: Task, stored: Tensor) -> tuple[Sums, Sums]:
    """A site's labels and its features."""
    noise, values = float(stored[-1]) / REST, stored[1:-1].double() / REST
    labelled, codes, features = values.tensor_split([1, 1 + label_width(task)])
    return (
        Sums(
            codes / _LABELS,
            (noise / _LABELS) ** 2,
            float(labelled) / _LABELLED,
            (noise / _LABELLED) ** 2,
        ),
        Sums(
            features / _FEATURES,
            (noise / _FEATURES) ** 2,
            float(stored[0]) / ANCHOR,
            (float(stored[-1]) / ANCHOR) ** 2,
        ),
    )


def case_mix(labels: Collection[Sums]) -> float:
    """The share of the variance of classes that lies between sites."""
    centre = together(labels).mean
    variance = max(1 - float(centre.square().sum()), 0.05)
    estimate, precision = _USUAL_MIX / _MIX_SPREAD**2, 1 / _MIX_SPREAD**2
    for site in labels:
        error = site.error(centre) / variance
        weight = 1 / (2 * (error + _USUAL_MIX) ** 2)
        estimate += weight * (float((site.mean - centre).square().sum()) / variance - error)
        precision += weight
    return min(max(estimate / precision, 0.0), 1.0)


def shift_map(
    task: Task, profiles: Mapping[str, Tensor], trainers: Collection[str]
) -> dict[str, dict[str, Any]]:
    """Each site's distances from the other sites that train. A swamped distance is None."""
    sums = {site: read_profile(task, stored) for site, stored in profiles.items()}
    peers = [site for site in sums if site in trainers] or list(sums)
    whole = [together([sums[site][at] for site in peers]) for at in (0, 1)]
    classes = task.classes if isinstance(task, Classes) else []
    label_unit = math.sqrt((1 - 1 / len(classes)) / 2) if classes else 0.5
    spread = _within([features for _, features in sums.values()])

    rows = {}
    for site, own in sums.items():
        if peers == [site]:
            continue
        rest = [a.without(b) for a, b in zip(whole, own, strict=True)] if site in peers else whole
        row: dict[str, Any] = {"patients": max(own[1].number, 0.0)}
        row["labels"], row["labels_noise"] = _distance(own[0], rest[0], label_unit, 0.25)
        row["features"], row["features_noise"] = _distance(own[1], rest[1], 1 / spread, 0.5)
        if classes and row["labels"] is not None:
            row["shares"] = dict(zip(classes, class_shares(own[0].mean).tolist(), strict=True))
        rows[site] = row
    return rows


def _within(sites: Collection[Sums]) -> float:
    """The standard deviation of unit-length sketches about their own site's mean."""
    patients = sum(site.patients for site in sites)
    between = doubt = 0.0
    for site in sites:
        share, length = site.patients / patients, float(site.mean.square().sum())
        error = site.error(site.mean)
        between += share * (length - error)
        doubt += share**2 * 4 * length * (error / len(site.total) + length * site.doubt)
    # Where noise leaves it open, err towards a wide spread, and so towards short distances.
    return math.sqrt(min(max(1 - between + math.sqrt(doubt), 0.01), 1))


def _distance(site: Sums, rest: Sums, unit: float, useless: float) -> tuple[float | None, float]:
    """The distance, and how large a one noise alone would commonly give."""
    error = site.error(rest.mean) + rest.error(rest.mean)
    distance = unit * math.sqrt(max(float((site.mean - rest.mean).square().sum()) - error, 0))
    noise = min(unit * math.sqrt(error * math.sqrt(2 / len(site.total))), 10.0)
    counted = site.number > max(2 * math.sqrt(site.number_noise), 0.5)
    return (distance if counted and noise < max(useless, distance / 2) else None), noise
