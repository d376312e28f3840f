"""The spectral form from a Gram matrix: one set of singular vectors is stored, the other stays implicit."""

import logging
from collections.abc import Callable

import safetensors
import safetensors.torch
import torch
from filelock import FileLock
from torch import Tensor

from uqdiff.files import atomic, cache_path, digest
from uqdiff.operators.base import Constant, LinearOperator, Spectral

log = logging.getLogger(__name__)

CUT = 1e-4  # squaring costs half the digits, so singular values below this share of the largest count as zero
MAX_SIDE = 15_000  # the eigensolver holds four float64 matrices of this side: 7.2 GB
_SLOW_SIDE = 4000


def why_too_large(side: int, remedy: str) -> str | None:
    if side <= MAX_SIDE:
        return None
    return f"factorising the operator would take {32 * side**2 / 1e9:.0f} GB, and the limit is 7 GB; {remedy}"


def cached_eigenpairs(geometry: object, gram: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
    """Singular values [k], falling, and vectors [side, k] from `gram()`, kept on disk under `geometry`."""
    path = cache_path("spectral", f"{digest(geometry, CUT)}.safetensors")
    with FileLock(path.with_suffix(".lock")):
        try:
            stored = safetensors.torch.load_file(path)
        except (FileNotFoundError, safetensors.SafetensorError):
            stored = _eigenpairs(gram())
            with atomic(path) as temporary:
                safetensors.torch.save_file(stored, temporary)
    return stored["s"], stored["vectors"]


def _eigenpairs(gram: Tensor) -> dict[str, Tensor]:
    if len(gram) > _SLOW_SIDE:
        log.info("Factorising the operator (%d rows). This takes minutes, once.", len(gram))
    values, vectors = torch.linalg.eigh(gram)
    kept = (values > CUT**2 * values[-1]).nonzero().flatten().flip(0)
    return {"s": values[kept].sqrt(), "vectors": vectors[:, kept].contiguous()}


class StoredU(Spectral):
    """From A A^T = U diag(s²) U^T, with V = A^T U / s."""

    def __init__(self, operator: LinearOperator, s: Tensor, u: Tensor) -> None:
        self._operator, self.s, self._s, self._u = operator, s, Constant(s), Constant(u)

    def vt(self, x: Tensor) -> Tensor:
        return self.ut(self._operator.forward(x)) / self._s.like(x)

    def v(self, coordinates: Tensor) -> Tensor:
        return self._operator.adjoint(coordinates / self._s.like(coordinates) @ self._u.like(coordinates).T)

    def ut(self, y: Tensor) -> Tensor:
        return y @ self._u.like(y)


class StoredV(Spectral):
    """From A^T A = V diag(s²) V^T, with U = A V / s."""

    def __init__(self, operator: LinearOperator, s: Tensor, v: Tensor) -> None:
        self._operator, self.s, self._s, self._v = operator, s, Constant(s), Constant(v)

    def vt(self, x: Tensor) -> Tensor:
        return x.flatten(1) @ self._v.like(x)

    def v(self, coordinates: Tensor) -> Tensor:
        return (coordinates @ self._v.like(coordinates).T).view(-1, *self._operator.shape)

    def ut(self, y: Tensor) -> Tensor:
        return self.vt(self._operator.adjoint(y)) / self._s.like(y)
