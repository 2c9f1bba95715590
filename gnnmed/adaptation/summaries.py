"""Short, bounded descriptions of a case, from which sites are compared."""

import copy
import math

import torch
from torch import Tensor
from torch.nn import functional

from gnnmed.graphs.base import Layout
from gnnmed.pyg import Data, scatter
from gnnmed.tasks.base import Task
from gnnmed.tasks.classes import Classes


def case_means(layout: Layout, graphs: Data, x: Tensor) -> Tensor:
    """Values shaped like the features → [cases, *shape of the centre]."""
    if layout.dense:
        return x.mean(2) if layout.steps else x
    return scatter(x, graphs.batch, dim_size=len(graphs.labelled), reduce="mean")[:, None]


def like_features(layout: Layout, graphs: Data, rows: Tensor) -> Tensor:
    """The other way: [cases, *shape of the centre] → what adds to the features."""
    if layout.dense:
        return rows[:, :, None] if layout.steps else rows
    return rows[graphs.batch, 0] if len(rows) > 1 else rows[0]


def label_width(task: Task) -> int:
    return len(task.classes) if isinstance(task, Classes) else task.outputs


def label_code(task: Task, graphs: Data) -> Tensor:
    """[cases, label_width], of norm one at most, and zero for a case with no label.

    A class is a corner of a simplex about the origin. Any other label is the way that it pulls
    outputs of zero, which needs no knowledge of the task.
    """
    cases = len(graphs.labelled)
    if isinstance(task, Classes):
        corners = functional.one_hot(graphs.y, len(task.classes)) - 1 / len(task.classes)
        return functional.normalize(corners) * graphs.labelled[:, None]
    graphs, prior = copy.copy(graphs), task.first_prior()
    graphs.prior = prior[None]
    with torch.enable_grad():
        outputs = torch.zeros(len(graphs.x) if task.per_node else cases, task.outputs)
        loss = task.loss(task.place(outputs.requires_grad_(), prior), graphs)
        (slope,) = torch.autograd.grad(loss.sum(), outputs)
    if task.per_node:
        slope = scatter(slope, graphs.batch, dim_size=cases)
    return -slope / slope.norm(dim=1, keepdim=True).clamp(min=1) * graphs.labelled[:, None]


def class_shares(code: Tensor) -> Tensor:
    """The share of each class, from a mean of their codes that noise may have moved anywhere."""
    classes = len(code)
    shares = (code - code.mean()) * math.sqrt(1 - 1 / classes) + 1 / classes
    return functional.normalize(shares.clamp(min=0.01 / classes), p=1, dim=0)
