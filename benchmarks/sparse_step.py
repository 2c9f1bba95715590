"""One private step on meshes and supervoxels, beside a per-patient loop over PyG's layers.

`speed.py` prints the figures.

Both sides have the same weights, graphs, loss and threads, and their clipped sums are compared
before anything is timed. PyG gets its normalisation computed in advance, and runs on both an edge
list and a compressed sparse matrix; the faster one counts. The graphs are synthetic.
"""

import copy
import tempfile
import warnings
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import torch
from scipy import ndimage
from torch import nn
from torch.nn import functional
from torch_geometric.nn import GATConv, GCNConv, SAGEConv, SimpleConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops, to_torch_csr_tensor

from dense_step import milliseconds
from gnnmed.anatomy.icosphere import icosphere
from gnnmed.anatomy.meshes import Mesh
from gnnmed.building import build_patients
from gnnmed.chunks import Chunk, load_chunk
from gnnmed.cohort import load_cohort
from gnnmed.frames.surface_files import label_gifti, surface_gifti
from gnnmed.network import Network
from gnnmed.privacy.clipping import clipped_sum
from gnnmed.privacy.noise import SecretRandom
from gnnmed.queries.gradient import Gradient
from gnnmed.study import load_study

PATIENTS, CLIP = 4, 0.1
CLASSES = ["background", "one", "other"]
MODELS = {
    "residual": [],
    "gcn": ["model.hidden=32"],
    "sage": ["model.hidden=32"],
    "gat": ["model.hidden=16"],
}
FORMS = {"edge list": False, "compressed": True}


def write_study(folder, graph, files):
    target = f'[target]\nkind = "segmentation"\nclasses = {CLASSES}'
    study = f'name = "size"\n{target}\n[graph]\n{graph}\n[privacy]\nepsilon = 8\n'
    (folder / "study.toml").write_text(study)
    (folder / "cohort.toml").write_text(f'patient = "id"\n[files]\n{files}\n')


def write_volumes(folder, patients, shape, cell):
    for at in range(patients):
        random = np.random.default_rng(at)
        coarse = random.standard_normal([size // 8 + 1 for size in shape], np.float32)
        field = ndimage.zoom(coarse, np.divide(shape, coarse.shape), order=1)
        labels = ((field > 0.5) + 2 * (field < -0.5)).astype(np.uint8)
        image = field + 0.2 * random.standard_normal(shape, np.float32)
        for name, values in (("image", image), ("labels", labels)):
            nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), folder / f"{name}{at}.nii")
    files = 'image = "image{id}.nii"\nlabels = "labels{id}.nii"'
    write_study(folder, f'kind = "volume"\ncell = {cell}', files)


def write_meshes(folder, patients, level):
    vertices, faces = icosphere(level)
    labels = label_gifti(np.digitize(vertices[:, 2], [-0.3, 0.4]), CLASSES)
    for at in range(patients):
        sizes = np.random.default_rng(at).normal([35, 80, 55], 3)
        (folder / f"surface{at}.gii").write_bytes(surface_gifti(Mesh(vertices * sizes, faces)))
        (folder / f"labels{at}.gii").write_bytes(labels)
    files = 'surface = "surface{id}.gii"\nlabels = "labels{id}.gii"'
    write_study(folder, 'kind = "surface"', files)


class Stock(nn.Module):
    """PyG's layers with the weights of one of gnnmed's models."""

    def __init__(self, kind, model):
        super().__init__()
        self.kind, self.layers = kind, nn.ModuleList()
        self.readout = nn.Linear(model.readout.in_features, model.readout.out_features)
        self.readout.load_state_dict(model.readout.state_dict())
        if kind == "residual":
            self.embed, self.own, self.near = map(
                copy.deepcopy, (model.embed, model.own, model.near)
            )
            self.mean = SimpleConv("sum")
            return
        for ours in model.layers:
            if kind == "gcn":
                layer = GCNConv(ours.in_features, ours.out_features, normalize=False)
                weights = {"lin.weight": ours.weight, "bias": ours.bias}
            elif kind == "sage":
                layer = SAGEConv(ours.in_features // 2, ours.out_features)
                own, near = ours.weight.chunk(2, dim=1)
                weights = {"lin_r.weight": own, "lin_l.weight": near, "lin_l.bias": ours.bias}
            else:
                heads, _, width = ours.ends.shape
                layer = GATConv(ours.project.in_features, width, heads, add_self_loops=False)
                target, source = ours.ends[None].unbind(2)
                weights = {"lin.weight": ours.project.weight, "bias": ours.bias}
                weights |= {"att_dst": target, "att_src": source}
            layer.load_state_dict(weights)
            self.layers.append(layer)

    def edges(self, graphs, compressed):
        index, weights = graphs.edge_index, None
        if self.kind == "gcn":
            index, weights = gcn_norm(index, num_nodes=graphs.num_nodes)
        elif self.kind != "sage":
            index, _ = add_self_loops(index, num_nodes=graphs.num_nodes)
        if self.kind == "residual":
            weights = 1 / index[1].bincount()[index[1]]
        if compressed:
            return (to_torch_csr_tensor(index.flip(0), weights, graphs.num_nodes),)
        return (index,) if weights is None else (index, weights)

    def forward(self, x, edges):
        if self.kind == "residual":
            x = self.embed(x).relu()
            for depth, (own, near) in enumerate(zip(self.own, self.near, strict=True)):
                around = x
                for _ in range(2**depth):
                    around = self.mean(around, *edges)
                x = x + (own(x) + near(around)).relu()
        for layer in self.layers:
            x = (functional.elu if self.kind == "gat" else functional.relu)(layer(x, *edges))
        return self.readout(x)


def stock_sum(model, task, cases):
    weights = list(model.parameters())
    total = torch.zeros(sum(map(torch.numel, weights)))
    for graphs, edges in cases:
        loss = task.loss(model(graphs.x, edges), graphs).mean()
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights)])
        total += gradient * (CLIP / gradient.norm()).clamp(max=1)
    return total


def own_sum(query, chunks):
    return sum(clipped_sum(query.vectors(chunk, {}), clip=CLIP, patients=1)[0] for chunk in chunks)


def check_same(kind, study, total, stock_total):
    """Lay gnnmed's sum out as PyG's weights are, and compare every value."""
    holder = Network(study)
    nn.utils.vector_to_parameters(total.float(), holder.model.parameters())
    found = nn.utils.parameters_to_vector(Stock(kind, holder.model).parameters())
    if (found - stock_total).norm() > 0.005 * stock_total.norm():
        raise SystemExit(f"The two sides differ for {kind}.")


def compare(name, folder, seconds):
    study = load_study(folder / "study.toml")
    cohort = load_cohort(folder / "cohort.toml", study)
    patients = build_patients(study, [cohort], folder / "store").patients
    raw = [load_chunk([patient], dense=False) for patient in patients]
    for kind, settings in MODELS.items():
        study = load_study(folder / "study.toml", settings=[f"model.kind={kind}", *settings])
        network, random = Network(study), SecretRandom()
        chunks = [Chunk(c.patients, network.prepare(c.graphs), c.owner) for c in raw]
        ours, stock = partial(own_sum, Gradient(study, network), chunks), Stock(kind, network.model)
        size = network.size
        steps = {"gnnmed": lambda ours=ours, noise=random.normal, size=size: ours() + noise(size)}
        for form, compressed in FORMS.items():
            cases = [(c.graphs, stock.edges(c.graphs, compressed)) for c in raw]
            theirs = partial(stock_sum, stock, study.target, cases)
            check_same(kind, study, ours(), theirs())
            steps[form] = lambda theirs=theirs, size=size: theirs() + torch.randn(size)
        ms = milliseconds(steps, seconds)
        best = min(FORMS, key=ms.get)
        yield {
            "work": kind,
            "input": f"{name}, {raw[0].graphs.num_nodes:,} nodes",
            "ours_ms": ms["gnnmed"] / PATIENTS,
            "stock_ms": ms[best] / PATIENTS,
            "stock_name": best,
        }


def rows(seconds=3.0):
    """The times for one patient of each model on each kind of graph, on one thread."""
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", ".*[Ss]parse")
    writers = {
        "Supervoxels": partial(write_volumes, shape=(36, 50, 36), cell=2),
        "Mesh": partial(write_meshes, level=5),
    }
    for name, write in writers.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), PATIENTS)
            yield from compare(name, Path(folder), seconds)
