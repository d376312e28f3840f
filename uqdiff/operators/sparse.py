"""Products of a sparse matrix with a batch of rows, through which gradients pass."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from uqdiff.support.devices import Constant


class SparseMatrix(ABC):
    @abstractmethod
    def whole(self) -> Any:
        """Return the matrix in SciPy's CSR form, in float64."""

    @abstractmethod
    def multiply(self, rows: Tensor, transposed: bool) -> Tensor:
        """Return the product with each of `rows`, without recording it for gradients."""

    @abstractmethod
    def row_energies(self) -> Any:
        """Return each row's sum of squares, as an array."""

    def times(self, rows: Tensor, transposed: bool = False) -> Tensor:
        return _product(rows, self, transposed)


class FastMatrix(SparseMatrix):
    """Holds the transpose too, since PyTorch's product with a transposed CSR is 40 times slower."""

    def __init__(self, blocks: Iterable[Any]) -> None:
        self._matrix = scipy.sparse.vstack([*blocks], "csr")
        self._tensors = {
            False: Constant(_csr_tensor(self._matrix)),
            True: Constant(_csr_tensor(self._matrix.T)),
        }

    def whole(self) -> Any:
        return self._matrix

    def row_energies(self) -> Any:
        return self._matrix.power(2).sum(1)

    def multiply(self, rows: Tensor, transposed: bool) -> Tensor:
        return _times(self._tensors[transposed].like(rows), rows)


class LeanMatrix(SparseMatrix):
    """Holds one copy in float32, which takes a fifth of the memory. A GPU gets it and its transpose."""

    BYTES_PER_ENTRY = 8

    def __init__(self, blocks: Iterable[Any]) -> None:
        self._blocks = [_compact(block) for block in blocks]
        self._tensors: dict[tuple[torch.device, bool], Tensor] = {}

    def whole(self) -> Any:
        return scipy.sparse.vstack(self._blocks, "csr", np.float64)

    def row_energies(self) -> Any:
        return np.concatenate([block.power(2).sum(1) for block in self._blocks])

    def multiply(self, rows: Tensor, transposed: bool) -> Tensor:
        return (self._multiply_on_cpu if rows.is_cpu else self._multiply_on_device)(rows, transposed)

    def _multiply_on_device(self, rows: Tensor, transposed: bool) -> Tensor:
        if (key := (rows.device, transposed)) not in self._tensors:
            matrix = scipy.sparse.vstack(self._blocks, "csr")
            self._tensors[key] = _csr_tensor(matrix.T if transposed else matrix).to(rows.device)
        return _times(self._tensors[key], rows.float()).to(rows.dtype)

    def _multiply_on_cpu(self, rows: Tensor, transposed: bool) -> Tensor:
        columns = np.ascontiguousarray(rows.numpy(force=True).T)
        if transposed:
            parts = np.split(columns, [*accumulate(block.shape[0] for block in self._blocks[:-1])])
            product = sum(block.T @ part for block, part in zip(self._blocks, parts, strict=True))
        else:
            product = np.concatenate([block @ columns for block in self._blocks])
        return torch.as_tensor(product).T.contiguous().to(rows)


def _compact(block: Any) -> Any:
    parts = block.data.astype(np.float32), block.indices.astype(np.int32), block.indptr.astype(np.int32)
    return scipy.sparse.csr_array(parts, block.shape)


def _times(matrix: Tensor, rows: Tensor) -> Tensor:
    if len(rows) == 1:  # the kernel for a vector is twice as fast
        return (matrix @ rows[0])[None]
    return (matrix @ rows.T.contiguous()).T.contiguous()


def _csr_tensor(matrix: Any) -> Tensor:
    matrix = matrix.tocsr()
    rows, columns = torch.from_numpy(matrix.indptr).int(), torch.from_numpy(matrix.indices).int()
    with warnings.catch_warnings(action="ignore"):  # "Sparse CSR tensor support is in beta"
        return torch.sparse_csr_tensor(rows, columns, torch.from_numpy(matrix.data), matrix.shape)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: SparseMatrix, transposed: bool) -> Tensor:
        ctx.way_back = matrix, not transposed
        return matrix.multiply(rows, transposed)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradients[0], *ctx.way_back), None, None


_product: Callable[[Tensor, SparseMatrix, bool], Tensor] = _Product.apply
