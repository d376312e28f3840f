"""Parallel-beam CT with few views."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqdiff.domains import image_shape
from uqdiff.operators import gram
from uqdiff.operators.base import Constant, LinearOperator, Spectral
from uqdiff.support.arrays import numbers

REVISION = 1  # of the projection matrix; part of the key of its cached factorisation


class ParallelBeam(LinearOperator):
    """Parallel-beam CT. A measurement is a flattened sinogram [views, bins] of line integrals.

    Lengths are in pixels, and there are ceil(size * sqrt(2)) bins of one pixel each.

    Pixel centres lie at u = column - (size - 1) / 2, w = (size - 1) / 2 - row. Entry [v, b] is the
    integral along u cos a_v + w sin a_v = s, averaged over the one-pixel bin b, of the image as a
    function that is constant on each pixel. Each view therefore sums to the image's sum.

    Args:
        size: The side of the square images, in pixels.
        views: The number of views, spread evenly over 180 degrees, or the angle of each in degrees.
    """

    baseline_name = "fbp"

    def __init__(self, size: int, views: int | Sequence[float]) -> None:
        angles = [180 * v / views for v in range(views)] if isinstance(views, int | np.integer) else views
        self.angles: list[float] = numbers(angles, "The list of views").ravel().tolist()
        self.shape = image_shape((1, size, size))
        self.size, self.views = self.shape[-1], len(self.angles)
        self.bins = math.ceil(size * math.sqrt(2))

    def forward(self, x: Tensor) -> Tensor:
        matrix, transpose = self._tensors
        return _product(x.flatten(1), matrix, transpose)

    def adjoint(self, y: Tensor) -> Tensor:
        matrix, transpose = self._tensors
        return _product(y, transpose, matrix).view(-1, *self.shape)

    def baseline(self, y: Tensor, sigma_y: float) -> Tensor:
        return self.fbp(y)

    def fbp(self, y: Tensor) -> Tensor:
        """Reconstruct images [B, 1, size, size] from `y` [B, m] by Ram-Lak filtered back-projection."""
        index = torch.arange(self.bins, device=y.device, dtype=y.dtype)
        distance = (index[:, None] - index).abs()
        ramp = torch.where(distance % 2 == 1, -1 / (math.pi * distance) ** 2, (distance == 0) / 4)
        return math.pi / self.views * self.adjoint((y.view(-1, self.views, self.bins) @ ramp).flatten(1))

    @property
    def why_not_spectral(self) -> str | None:
        return gram.why_too_large(
            min(self.views * self.bins, self.size**2), "use fewer views or a smaller size"
        )

    def _factorise(self) -> Spectral:
        wide = self.views * self.bins <= self.size**2

        def factorise() -> gram.Factors:
            a = self._matrix if wide else self._matrix.T.tocsr()
            return gram.eigenpairs(torch.from_numpy((a @ a.T).toarray()))

        s, vectors = gram.cached(("ct", REVISION, self.size, self.angles), factorise)
        return gram.StoredU(self, s, vectors) if wide else gram.StoredV(self, s, vectors)

    @cached_property
    def _matrix(self) -> Any:
        return scipy.sparse.vstack([self._view(math.radians(angle)) for angle in self.angles], "csr")

    @cached_property
    def _tensors(self) -> tuple[Constant, Constant]:
        """The matrix and its transpose, both as CSR: a product with a transposed CSR is 40 times slower."""
        return _csr_tensor(self._matrix), _csr_tensor(self._matrix.T.tocsr())

    def _view(self, angle: float) -> Any:
        axis = np.arange(self.size) - (self.size - 1) / 2
        centre = (axis * math.cos(angle) - axis[:, None] * math.sin(angle)).ravel() + (self.bins - 1) / 2
        bins = np.rint(centre).astype(int)[:, None] + (-1, 0, 1)
        offset = bins - centre[:, None]
        weights = _shadow(offset + 0.5, angle) - _shadow(offset - 0.5, angle)
        hit = (weights > 1e-9) & (bins >= 0) & (bins < self.bins)
        return scipy.sparse.csr_array(
            (weights[hit], (bins[hit], hit.nonzero()[0])), (self.bins, self.size**2)
        )


def _shadow(t: NDArray[np.float64], angle: float) -> NDArray[np.float64]:
    """Return the area of a pixel that projects to less than `t` from its centre."""
    short, long = sorted((abs(math.cos(angle)), abs(math.sin(angle))))
    flat = (long - short) / 2
    slope = np.clip(np.abs(t) - flat, 0, short)
    half = (np.minimum(np.abs(t), flat) + slope - slope**2 / (2 * max(short, 1e-12))) / long
    return np.asarray(0.5 + np.sign(t) * half)


def _csr_tensor(matrix: Any) -> Constant:
    rows, columns = torch.from_numpy(matrix.indptr).int(), torch.from_numpy(matrix.indices).int()
    with warnings.catch_warnings(action="ignore"):  # "Sparse CSR tensor support is in beta"
        return Constant(torch.sparse_csr_tensor(rows, columns, torch.from_numpy(matrix.data), matrix.shape))


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: Constant, transpose: Constant) -> Tensor:
        ctx.matrices = transpose, matrix
        if len(rows) == 1:  # the kernel for a vector is twice as fast
            return (matrix.like(rows) @ rows[0])[None]
        return (matrix.like(rows) @ rows.T.contiguous()).T.contiguous()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradients[0], *ctx.matrices), None, None


_product: Callable[[Tensor, Constant, Constant], Tensor] = _SparseProduct.apply
