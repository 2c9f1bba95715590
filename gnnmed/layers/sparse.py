"""Message passing on large sparse graphs, with operators that are made once and kept."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional


class Rows(NamedTuple):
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

    rows: Rows
    transposed: Rows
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
            Rows(tensor(matrix.indptr), tensor(matrix.indices), weights),
            Rows(tensor(turned.indptr), tensor(turned.indices), weights[order]),
            order,
        )

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (*self.rows, *self.transposed, self.order))

    @property
    def targets(self) -> Tensor:
        """Each entry's row."""
        return torch.repeat_interleave(self.rows.starts.diff(), output_size=len(self.order))

    def __matmul__(self, x: Tensor) -> Tensor:
        return _Product.apply(x, self)

    def weighted(self, weights: Tensor) -> "Operator":
        """The same edges with other weights, which are constants."""
        turned = self.transposed._replace(weights=weights.index_select(0, self.order))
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
    def forward(context: Any, x: Tensor, matrix: Operator) -> Tensor:
        context.matrix = matrix
        return matrix.rows.times(x.detach())

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None]:
        return context.matrix.transposed.times(slope), None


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
