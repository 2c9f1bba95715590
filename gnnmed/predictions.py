"""Exact predictions for patients at hand. They stay wherever those patients' records are."""

from collections.abc import Sequence

import pandas as pd
import torch

from gnnmed.chunks import groups, load_chunk
from gnnmed.network import Network
from gnnmed.patients import Patient


@torch.no_grad()
def predict(network: Network, patients: Sequence[Patient]) -> pd.DataFrame:
    """A row for each case: `patient`, `site`, the task's columns, and `labelled`."""
    network.eval()
    frames = []
    for group in groups(patients, batched=network.batched):
        chunk = load_chunk(group, dense=network.layout.dense)
        graphs = network.prepare(chunk.graphs)
        outputs, _ = network(graphs)
        owners = [group[at] for at in chunk.owner.tolist()]
        columns = {
            "patient": [patient.id for patient in owners],
            "site": [patient.site for patient in owners],
            **network.task.report(outputs, graphs, network.threshold),
            "labelled": graphs.labelled.tolist(),
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)
