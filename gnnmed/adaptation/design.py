"""Covariates as the columns of a regression."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from gnnmed.adaptation.summaries import label_code, label_width
from gnnmed.pyg import Data

if TYPE_CHECKING:
    from gnnmed.study import Study


class Design:
    def __init__(self, study: "Study") -> None:
        names, self._task = study.adaptation.covariates, study.target
        self._variables = [
            (at, variable) for at, (n, variable) in enumerate(study.variables.items()) if n in names
        ]
        self._target = bool(set(names) - set(study.variables))
        self.width = sum(len(variable.categories or "x") for _, variable in self._variables)
        self.width += label_width(self._task) * self._target

    def __call__(self, graphs: Data, *, labels: bool) -> tuple[Tensor, Tensor]:
        """[cases, width] twice: rows of norm one at most, and where they are known.

        The label counts as unknown unless `labels` is set: no prediction may depend on it.
        """
        cases = len(graphs.labelled)
        blocks = [torch.zeros(cases, 0)]
        for at, variable in self._variables:
            values = graphs.variables[:, at, None]
            if variable.range:
                low, high = variable.range
                blocks.append((2 * values - low - high) / (high - low))
            else:
                count = len(variable.categories or ())
                blocks.append(
                    functional.one_hot(values[:, 0].nan_to_num().long(), count) + 0 * values
                )
        if self._target:
            known = graphs.labelled[:, None] & labels
            blocks.append(label_code(self._task, graphs).where(known, torch.nan))
        design = torch.cat(blocks, dim=1) / max(len(blocks) - 1, 1) ** 0.5
        return design.nan_to_num(), design.isfinite().float()
