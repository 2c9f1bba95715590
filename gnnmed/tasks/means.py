"""Targets whose metrics are means over patients of a score for each."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gnnmed.tasks.measures import share

if TYPE_CHECKING:
    from pandas import DataFrame


def tally_shares(shares: Tensor, weights: Tensor) -> Tensor:
    """[cases, k] from 0 to 1 → [cases, 2k]: each beside what it lacks of 1. NaN gives nothing.

    The squares of `weights`, [k], add up to one.
    """
    pairs = torch.stack([shares, 1 - shares], dim=2).nan_to_num(0)
    return (pairs * weights[:, None]).flatten(1).float()


def read_shares(tally: Tensor) -> list[float | None]:
    """The mean of each share over the patients who had one."""
    return [share(part, rest) for part, rest in tally.view(-1, 2).tolist()]


def column_means(predictions: "DataFrame", names: list[str]) -> dict[str, float | None]:
    means = {name: float(predictions[name].astype(float).mean()) for name in names}
    return {name: None if math.isnan(mean) else mean for name, mean in means.items()}
