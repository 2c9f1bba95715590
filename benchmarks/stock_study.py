"""gnnmed's default ABIDE model, written with stock libraries only. `whole_study.py` times it."""

import hashlib
import json
import shutil
import time
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.simulation import run_simulation
from opacus.accountants.utils import get_noise_multiplier
from torch.nn import functional
from torch_geometric.nn import SimpleConv
from torch_geometric.utils import dense_to_sparse

SITES, REGIONS = 20, 200
UPPER = tuple(torch.triu_indices(REGIONS, REGIONS))


def trains(patient):
    digest = hashlib.sha256(json.dumps(["abide-autism", str(patient)]).encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48 >= 0.2 and int.from_bytes(digest[6:12]) / 2**48 >= 0.1


def connectome(path):
    series = torch.from_numpy(np.loadtxt(path))
    matrix = series.T.corrcoef().nan_to_num(0).fill_diagonal_(1)
    values, vectors = torch.linalg.eigh((matrix + torch.eye(REGIONS)) / 2)
    x = ((vectors * values.log()) @ vectors.T).fill_diagonal_(0)
    return (x / x.square().mean().sqrt()).float()


def read_site(data, site):
    table = pd.read_csv(data / "Phenotypic_V1_0b_preprocessed1.csv")
    table = table[sorted(set(table.SITE_ID))[site] == table.SITE_ID]
    table = table[(table.FILE_ID != "no_filename") & (table.SUB_ID != 50286)]
    table = table[table.SUB_ID.map(trains)]
    x = [connectome(data / f"rois_cc200/{name}_rois_cc200.1D") for name in table.FILE_ID]
    return torch.stack(x), torch.tensor((table.DX_GROUP == 1).tolist()).float()


def smoother(data, detail):
    atlas = nibabel.load(data / "atlas/CC200.nii.gz")
    labels = np.asarray(atlas.dataobj)
    voxels = np.array([np.argwhere(labels == k).mean(0) for k in range(1, REGIONS + 1)])
    centres = torch.tensor(nibabel.affines.apply_affine(atlas.affine, voxels)).float()
    centres[:, 0].abs_()
    squared = (centres[:, None] - centres).square().sum(-1) / 100
    kernel = (-squared / 2).exp() * (squared < 9)
    edges, weights = dense_to_sparse((kernel / kernel.sum(1, keepdim=True)).T)
    return SimpleConv()(torch.eye(REGIONS), edges, weights).lerp(torch.eye(REGIONS), detail)


def loss(weights, x, y):
    return functional.binary_cross_entropy_with_logits(x @ weights, y)


client = ClientApp()


@client.query()
def answer(message, context):
    """A node is a new object for every message, so it keeps its graphs in files."""
    terms, site = message.content["terms"], context.node_config["partition-id"]
    arrays = message.content["arrays"].to_torch_state_dict()
    built, prepared = (f"{terms['folder']}/{stage}{site}.pt" for stage in ("built", "prepared"))
    if not arrays:
        x, y = read_site(Path(terms["data"]), site)
        torch.save((x, y), built)
        vectors = functional.pad(x.flatten(1) / REGIONS, (0, 1), value=0.3)
    else:
        if "centre" in arrays:
            x, y = torch.load(built)
            x = (arrays["smooth"] @ (x - arrays["centre"]) @ arrays["smooth"].T)[:, *UPPER]
            torch.save((functional.pad(functional.normalize(x), (0, 1), value=0.2), y), prepared)
        each = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))
        vectors = each(arrays["weights"], *torch.load(prepared))
    total = (terms["clip"] / vectors.norm(dim=1)).clamp(max=1) @ vectors
    total += terms["sigma"] * terms["clip"] / (SITES - 1) ** 0.5 * torch.randn_like(total)
    return Message(RecordDict({"total": ArrayRecord([total.numpy()])}), reply_to=message)


def run(data, folder, private, steps, rate, clip, detail):
    server, cache = ServerApp(), folder / "graphs"
    shutil.rmtree(cache, ignore_errors=True)
    cache.mkdir()

    @server.main()
    def main(grid, context):
        budget = {"target_epsilon": 3, "target_delta": 1e-5, "sample_rate": 1, "steps": steps + 1}
        sigma = get_noise_multiplier(**budget, accountant="rdp") if private else 0.0
        while len(nodes := list(grid.get_node_ids())) < SITES:
            time.sleep(0.05)

        def ask(bound, **arrays):
            terms = {"data": str(data), "folder": str(cache), "sigma": sigma}
            terms["clip"] = bound if private else 1e9
            content = RecordDict({"terms": ConfigRecord(terms), "arrays": ArrayRecord(arrays)})
            replies = grid.send_and_receive([Message(content, node, "query") for node in nodes])
            return torch.tensor(sum(r.content["total"].to_numpy_ndarrays()[0] for r in replies))

        moments = ask(1.0)
        patients = moments[-1] / 0.3
        first = {"centre": moments[:-1].view(REGIONS, REGIONS) * REGIONS / patients}
        first["smooth"] = smoother(data, detail)
        weights = torch.zeros(len(UPPER[0]) + 1)
        for step in range(steps):
            weights -= rate * ask(clip, weights=weights, **({} if step else first)) / patients
        np.save(folder / "stock.npy", weights)

    resources = {"client_resources": {"num_cpus": 1}, "init_args": {"include_dashboard": False}}
    run_simulation(server, client, SITES, backend_config=resources)
