"""Spectral forms that need no factorisation, because the right singular vectors are a known transform."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from uqdiff.operators.base import LinearOperator, Spectral
from uqdiff.support.devices import Constant

CUT = 1e-5  # singular values below this share of the largest count as zero
_TOLERANCE = 2e-4


class SVD(NamedTuple):
    """The singular values and the right singular vectors of a linear operator.

    Args:
        s: The singular values, in any shape and order. Zeros are allowed.
        vt: Maps images [B, C, H, W] to their coordinates [B, *s.shape] along orthonormal vectors.
        v: Maps such coordinates back to images.
    """

    s: Tensor
    vt: Callable[[Tensor], Tensor]
    v: Callable[[Tensor], Tensor]


def unchanged(x: Tensor) -> Tensor:
    return x


def hartley(x: Tensor) -> Tensor:
    """The real form of the Fourier transform over the last two axes. It is its own inverse."""
    spectrum = torch.fft.fft2(x, norm="ortho")
    return torch.as_tensor(spectrum.real - spectrum.imag)


class KnownSpectral(Spectral):
    def __init__(self, operator: LinearOperator, svd: SVD) -> None:
        ordered, order = svd.s.detach().cpu().double().flatten().sort(descending=True, stable=True)
        self.s = ordered[ordered > CUT * ordered[0]]
        self._s, self._kept = Constant(self.s), Constant(order[: len(self.s)])
        self._operator, self._svd = copy.copy(operator), svd  # a copy, so that the two form no cycle

    def vt(self, x: Tensor) -> Tensor:
        return self._svd.vt(x).flatten(1).index_select(1, self._kept.on(x)).to(x.dtype)

    def v(self, coordinates: Tensor) -> Tensor:
        every = coordinates.new_zeros(len(coordinates), self._svd.s.numel())
        every = every.index_copy(1, self._kept.on(every), coordinates)
        return self._svd.v(every.view(-1, *self._svd.s.shape)).to(coordinates.dtype)

    def ut(self, y: Tensor) -> Tensor:
        return self.vt(self._operator.adjoint(y)) / self._s.like(y)


@torch.no_grad()
def is_svd_of(operator: LinearOperator, svd: SVD) -> bool:
    """Test on a random image that AᵀA = V s² Vᵀ, and that the vectors are orthonormal."""
    x = torch.randn(1, *operator.shape, generator=torch.Generator().manual_seed(0))
    if svd.vt(x).shape != (1, *svd.s.shape) or svd.vt(x).is_complex() or not svd.s.any():
        return False
    spectral = KnownSpectral(operator, svd)
    along = spectral.vt(x)
    pairs = (
        (spectral.v(spectral.s.float() ** 2 * along), operator.adjoint(operator.forward(x))),
        (spectral.vt(spectral.v(along)), along),
        (spectral.v(along).norm(), along.norm()),
    )
    return all((found - wanted).norm() <= _TOLERANCE * wanted.norm() for found, wanted in pairs)


@torch.inference_mode(False)
@torch.no_grad()
def recognised_svd(operator: LinearOperator) -> SVD | None:
    """Recognise a mask, or any other weighting of single pixels, and a periodic convolution."""
    weights = operator.adjoint(operator.forward(torch.ones(1, *operator.shape)))[0]
    candidates = [SVD(weights.clamp(min=0).sqrt(), unchanged, unchanged)]
    if operator.measurement_size == weights.numel():
        point = torch.zeros(1, *operator.shape)
        point[..., 0, 0] = 1
        response = operator.forward(point).view(operator.shape).double()
        candidates.append(SVD(torch.fft.fft2(response).abs(), hartley, hartley))
    return next((svd for svd in candidates if is_svd_of(operator, svd)), None)
