"""Message passing on large sparse graphs, with operators that are made once and kept."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional


class _Rows(NamedTuple):
    """A matrix in compressed rows."""

    starts: Tensor
    columns: Tensor
    weights: Tensor

    def times(self, x: Tensor) -> Tensor:
        # This kernel is about three times as fast as torch's own sparse product.
        return functional.embedding_bag(
            self.columns,
            x.contiguous(),
            self.starts,
            mode="sum",
            per_sample_weights=self.weights.to(x.dtype),
            include_last_offset=True,
        )


class Operator(NamedTuple):
    """A sparse [nodes, nodes] matrix beside its transpose, which every backward pass needs."""

    rows: _Rows
    transposed: _Rows
    order: Tensor
    """Where in `rows` each entry of `transposed` is."""

    @classmethod
    def of(cls, matrix: sparse.csr_array, device: torch.device) -> "Operator":
        def tensor(values: Any, dtype: torch.dtype = torch.int32) -> Tensor:
            return torch.from_numpy(values).to(device, dtype)

        places = np.arange(matrix.nnz, dtype=np.int32)
        turned = sparse.csr_array((places, matrix.indices, matrix.indptr), matrix.shape).tocsc()
        weights, order = tensor(matrix.data, torch.float32), tensor(turned.data)
        return cls(
            _Rows(tensor(matrix.indptr), tensor(matrix.indices), weights),
            _Rows(tensor(turned.indptr), tensor(turned.indices), weights[order]),
            order,
        )

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (*self.rows, *self.transposed, self.order))

    def __matmul__(self, x: Tensor) -> Tensor:
        return _Product.apply(x, self.rows.weights, self.rows, self.transposed)

    def weighted(self, weights: Tensor) -> "Operator":
        """The same edges with other weights, which may be trained."""
        turned = self.transposed._replace(weights=weights.detach().index_select(0, self.order))
        return Operator(self.rows._replace(weights=weights), turned, self.order)

    def among(self, nodes: Tensor) -> "Operator":
        """The rows and columns of `nodes`. Each row keeps its sum, so cut edges leave no dip."""
        starts, columns, weights = (part.cpu().numpy() for part in self.rows)
        matrix = sparse.csr_array((weights, columns, starts), (len(starts) - 1,) * 2)
        kept = nodes.cpu().numpy()
        rows = matrix[kept]
        part = rows[:, kept]
        part.data *= (rows.sum(1) / part.sum(1).clip(1e-12)).repeat(np.diff(part.indptr))
        return Operator.of(part, self.order.device)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weights: Tensor, rows: _Rows, transposed: _Rows) -> Tensor:
        context.rows, context.transposed = rows, transposed
        context.save_for_backward(x if weights.requires_grad else None)
        return rows._replace(weights=weights.detach()).times(x.detach())

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        to_x = to_weights = None
        if context.needs_input_grad[0]:
            to_x = context.transposed.times(slope)
        if context.needs_input_grad[1]:
            with torch.enable_grad():
                weights = context.rows.weights.detach().requires_grad_()
                product = context.rows._replace(weights=weights).times(
                    context.saved_tensors[0].detach()
                )
            (to_weights,) = torch.autograd.grad(product, weights, slope)
        return to_x, to_weights, None, None


def operator(edge_index: Tensor, nodes: int, *, loops: bool, symmetric: bool = False) -> Operator:
    """The mean over each node's neighbours, or D^-½ A D^-½ if `symmetric`."""
    source, target = edge_index.cpu().numpy().astype(np.int32)
    ones = np.ones(len(source), np.float32)
    matrix = sparse.csr_array((ones, (target, source)), (nodes, nodes))
    if loops:
        matrix = matrix + sparse.eye_array(nodes, dtype=np.float32, format="csr")
    degree = matrix.sum(1).clip(1)
    divisor = degree.repeat(np.diff(matrix.indptr))
    matrix.data /= np.sqrt(divisor * degree[matrix.indices]) if symmetric else divisor
    return Operator.of(matrix, edge_index.device)


class SparseAttention(nn.Module):
    """Veličković et al. 2018: αᵢⱼ = softmaxⱼ LeakyReLU(a·Wxᵢ + b·Wxⱼ), heads side by side.

    x: [nodes, inputs] → [nodes, heads × width]. Every node of `edges` has a loop.
    """

    def __init__(self, inputs: int, width: int, heads: int) -> None:
        super().__init__()
        self.project = nn.Linear(inputs, heads * width, bias=False)
        self.ends = nn.Parameter(torch.randn(heads, 2, width) / width**0.5)
        self.bias = nn.Parameter(torch.zeros(heads * width))

    def forward(self, x: Tensor, edges: Operator) -> Tensor:
        starts, sources = edges.rows.starts, edges.rows.columns
        targets = torch.repeat_interleave(starts.diff(), output_size=len(sources))
        heads = []
        for ends, weight in zip(self.ends, self.project.weight.chunk(len(self.ends)), strict=True):
            values = x @ weight.T
            own, other = ends @ values.T
            scores = own.index_select(0, targets) + other.index_select(0, sources)
            scores = functional.leaky_relu(scores, 0.2)
            top = torch.segment_reduce(scores.detach(), "max", offsets=starts)
            weights = (scores - top.index_select(0, targets)).exp()
            totals = weights.new_zeros(len(x)).index_add(0, targets, weights)
            heads.append((edges.weighted(weights) @ values) / totals[:, None])
        return torch.cat(heads, dim=1) + self.bias
