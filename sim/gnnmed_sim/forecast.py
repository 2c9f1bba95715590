"""What a consortium of given sizes can expect, from made-up patients and no real ones.

Two classes differ by a shift in independent Gaussian features, just far enough apart to give the
assumed AUC. The linear model is then trained and evaluated through the real doors.
"""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
import torch
from pydantic import Field
from scipy.special import ndtr, ndtri
from torch import Tensor

from gnnmed.options import Options, validate
from gnnmed.patients import Patient, save_graphs
from gnnmed.pyg import Data
from gnnmed.study import Study
from gnnmed.tasks.measures import exact_auc
from gnnmed.terminal.progress import progress
from gnnmed_sim.consortium import Consortium

_UNSEEN = 4000


class Assumptions(Options):
    sizes: list[Annotated[int, Field(ge=1, le=20_000)]] = Field(min_length=1, max_length=1000)
    """Patients at each site."""
    prevalence: float = Field(0.5, ge=0.001, le=0.999)
    auc: float = Field(0.85, gt=0.5, lt=1)
    """The effect: what a model would reach with no noise and no end of patients."""
    features: int = Field(500, ge=1, le=20_000)
    """The independent directions in which patients vary."""
    epsilon: list[float] = Field([3.0], min_length=1)
    delta: float = 1e-5
    noise: Literal["shared", "site"] = "shared"
    tolerate: int = 1
    repeats: int = Field(5, ge=1, le=1000)


def forecast(assumed: Assumptions) -> pd.DataFrame:
    """A row for each ε, and one for no privacy."""
    privacy = assumed.model_dump(include={"delta", "noise", "tolerate"})
    levels = {f"ε = {epsilon:g}": privacy | {"epsilon": epsilon} for epsilon in assumed.epsilon}
    levels["no privacy"] = {"epsilon": 1, "noise": "off"}
    regions = math.ceil((1 + math.sqrt(1 + 8 * assumed.features)) / 2)
    studies = {name: _study(regions, privacy) for name, privacy in levels.items()}
    rows = []
    for seed in progress(range(assumed.repeats), "Rehearsing"):
        random = torch.Generator().manual_seed(seed)
        unseen = _draw(assumed, regions, min(_UNSEEN, 10**8 // regions**2), 0.5, random)
        with tempfile.TemporaryDirectory(prefix="gnnmed-") as folder:
            patients = _patients(assumed, regions, Path(folder), random)
            rows += [
                {"privacy": n, **_rehearse(s, patients, unseen, seed)} for n, s in studies.items()
            ]
    runs = pd.DataFrame(rows).groupby("privacy", sort=False)
    return pd.DataFrame(
        {
            "auc": runs["auc"].mean(),
            "lowest": runs["auc"].min(),
            "highest": runs["auc"].max(),
            "balanced_accuracy": runs["auc"].mean().map(lambda auc: ndtr(ndtri(auc) / 2**0.5)),
            "interval_width": runs["width"].mean(),
            "unreadable": runs["width"].agg(lambda widths: widths.isna().mean()),
        }
    )


def _study(regions: int, privacy: dict[str, object]) -> Study:
    content = {
        "name": "forecast",
        "target": {"column": "label", "classes": ["control", "case"]},
        "graph": {"kind": "connectome", "regions": regions},
        "model": {"kind": "linear"},
        "privacy": privacy,
    }
    return validate(Study, content, file="gnnmed sim plan")


def _draw(
    assumed: Assumptions, regions: int, count: int, prevalence: float, random: torch.Generator
) -> Data:
    """Stacked graphs, whose features fill the upper triangle of a symmetric matrix."""
    y = (torch.rand(count, generator=random) < prevalence).long()
    shift = math.sqrt(2 / assumed.features) * ndtri(assumed.auc)
    rows, columns = torch.triu_indices(regions, regions, 1)[:, : assumed.features]
    x = torch.zeros(count, regions, regions)
    x[:, rows, columns] = (
        torch.randn(count, assumed.features, generator=random) + shift * y[:, None]
    )
    return Data(x=x + x.mT, y=y)


def _patients(
    assumed: Assumptions, regions: int, folder: Path, random: torch.Generator
) -> list[Patient]:
    patients: list[Patient] = []
    for site, size in enumerate(assumed.sizes, 1):
        for _ in range(size):
            drawn = _draw(assumed, regions, 1, assumed.prevalence, random)
            graph = Data(
                x=drawn.x[0], y=drawn.y[0], labelled=torch.tensor(True), variables=torch.zeros(0)
            )
            file = folder / str(len(patients))
            save_graphs(file, [graph], dense=True)
            patients.append(Patient(file.name, f"site{site}", file, file.stat().st_size))
    return patients


def _rehearse(
    study: Study, patients: Sequence[Patient], unseen: Data, seed: int
) -> dict[str, float]:
    with Consortium(study, patients, seed=seed) as consortium:
        outcome = consortium.run()
    with torch.no_grad():
        scores: Tensor = outcome.network.eval()(outcome.network.prepare(unseen))[0][:, 0]
    interval = outcome.released["estimates"]["auc"]["interval"]
    width = interval[1] - interval[0] if interval else math.nan
    return {"auc": exact_auc(unseen.y, scores) or 0.0, "width": width}
