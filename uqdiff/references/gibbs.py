"""The costly half of a Gibbs sweep: draw c from y = B c + sigma_y * noise, where c_i ~ N(0, d_i²).

It has two forms, and `gaussian_step` picks the cheaper. Everything is in float64, and each row of a batch
has its own scales d.
"""

from abc import ABC, abstractmethod

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

_MOST_PAIRS = 40_000_000  # 0.5 GB
_PAIR_COST = 30  # one sparse product takes about as long as so many operations of a dense factorisation
_ZERO = 1e-12  # entries of B below this share of the largest are rounding error


class GaussianStep(ABC):
    def __init__(self, matrix: Tensor, sigma_y: float) -> None:
        self._rows = _nonzero(matrix).any(1)  # the others, such as rays that miss the image, say nothing
        self._matrix, self._sigma_y = matrix[self._rows], sigma_y

    def __call__(self, y: Tensor, scales: Tensor, z: Tensor, e: Tensor) -> Tensor:
        """Draw c [B, n] given `y` [B, m] and `scales` [B, n], from white noise `z` [B, n] and `e` [B, m].

        It draws c and y from the model, and corrects c by the difference to the real y.
        """
        u = scales * z
        misfit = (y - self._sigma_y * e)[:, self._rows] - u @ self._matrix.T
        return u + self._correction(misfit, scales**2)

    @abstractmethod
    def _correction(self, misfit: Tensor, variances: Tensor) -> Tensor:
        """Return D B^T (B D B^T + sigma_y² I)^-1 misfit, with D = diag(variances)."""


class ByMeasurements(GaussianStep):
    """Factorises B D B^T + sigma_y² I (Bhattacharya, Chakraborty and Mallick, 2016).

    That matrix is linear in D. Where the columns of B are sparse, as in CT, so is the map from D to it.
    """

    def __init__(self, matrix: Tensor, sigma_y: float) -> None:
        super().__init__(matrix, sigma_y)
        side, places, products = len(self._matrix), [], []
        for column, used in zip(self._matrix.T.numpy(), _nonzero(self._matrix).T.numpy(), strict=True):
            (rows,) = used.nonzero()
            first, second = (rows[index] for index in np.triu_indices(len(rows)))
            places.append((first * side + second).astype(np.int32))
            products.append(column[first] * column[second])
        starts = np.cumsum([0, *map(len, places)], dtype=np.int32)
        parts = np.concatenate(products), np.concatenate(places), starts
        self._pairs = scipy.sparse.csc_array(parts, (side**2, len(places)))

    def _correction(self, misfit: Tensor, variances: Tensor) -> Tensor:
        solved = [
            _solve(torch.from_numpy(self._pairs @ own).view(len(target), -1), self._sigma_y**2, target)
            for target, own in zip(misfit, variances.numpy(), strict=True)
        ]
        return variances * (torch.stack(solved) @ self._matrix)


class ByCoefficients(GaussianStep):
    """Factorises B^T B + sigma_y² D^-1, of which only the diagonal changes."""

    def __init__(self, matrix: Tensor, sigma_y: float) -> None:
        super().__init__(matrix, sigma_y)
        self._gram = matrix.T @ matrix

    def _correction(self, misfit: Tensor, variances: Tensor) -> Tensor:
        solved = [
            _solve(self._gram.clone(), self._sigma_y**2 / own, target)
            for target, own in zip(misfit @ self._matrix, variances, strict=True)
        ]
        return torch.stack(solved)


def gaussian_step(matrix: Tensor, sigma_y: float) -> GaussianStep:
    """Return the cheaper form for the matrix B [m, n]."""
    (m, n), counts = matrix.shape, _nonzero(matrix).sum(0)
    pairs = int((counts * (counts + 1) // 2).sum())
    is_cheaper = pairs <= _MOST_PAIRS and _PAIR_COST * pairs + m**3 / 3 < n**3 / 3
    return (ByMeasurements if is_cheaper else ByCoefficients)(matrix, sigma_y)


def _nonzero(matrix: Tensor) -> Tensor:
    return matrix.abs() > _ZERO * matrix.abs().max()


def _solve(gram: Tensor, ridge: float | Tensor, target: Tensor) -> Tensor:
    """Solve (gram + diag(ridge)) x = target. Only the upper triangle of `gram` is read, and it is changed."""
    gram.diagonal().add_(ridge)
    factor = torch.linalg.cholesky(gram.T)
    half = torch.linalg.solve_triangular(factor, target[:, None], upper=False)
    solved: Tensor = torch.linalg.solve_triangular(factor.T, half, upper=True)
    return solved[:, 0]
