"""A filter along a CT detector that stands in for the inverse of A Aᵀ + rho I, with no factorisation.

Scaled by its diagonal, A Aᵀ acts on each view nearly as a convolution. It is strongest at low frequencies,
where all views see the same thing. So its inverse is like the ramp filter of FBP, but flat at the
frequencies at which the views no longer overlap.
"""

import torch
from torch import Tensor

from uqdiff.operators.base import LinearOperator
from uqdiff.support.devices import Constant

_PROBES = 8
_SHORTEST_RAY = 0.02  # of the longest; a ray through a corner would else get a huge weight


class DetectorFilter:
    """It is symmetric and positive, but for the rays that miss the image, which it sets to 0.

    Args:
        projector: The operator A, whose measurements are sinograms of so many `views`.
        diagonal: The diagonal [m] of A Aᵀ.
    """

    def __init__(self, projector: LinearOperator, views: int, diagonal: Tensor) -> None:
        self._views, self._hits = views, Constant(diagonal > 0)
        self._diagonal = Constant(diagonal.clamp(min=_SHORTEST_RAY * float(diagonal.max())).float())
        scale = self._hits.value * self._diagonal.value.rsqrt()
        noise = torch.randn(_PROBES, len(scale), generator=torch.Generator().manual_seed(0))
        before = self._spectra(noise * self._hits.value)
        after = self._spectra(scale * projector.forward(projector.adjoint(scale * noise)))
        # Each frequency has eigenvalues near 0 too. This quotient gives the size of the large ones.
        response = after.abs().square().mean((0, 1)) / (before.conj() * after).real.mean((0, 1)).abs()
        self._response = Constant(response.nan_to_num(1, 1).clamp(min=1e-3))

    def __call__(self, y: Tensor, rho: float, weights: Tensor | float = 1.0) -> Tensor:
        """Apply about (W A Aᵀ W + rho I)⁻¹ to measurements [B, m]. W holds each ray's factor in `weights`."""
        signal = self._hits.like(y) * self._diagonal.like(y) * weights**2
        is_seen = signal > 0
        scale = torch.where(is_seen, (signal + rho).rsqrt(), 0)
        share = (signal * scale**2).sum() / is_seen.sum().clamp(min=1)  # of the diagonal, that is not rho
        filtered = self._spectra(scale * y) / (share * self._response.like(y) + 1 - share)
        sinograms: Tensor = torch.fft.irfft(filtered, n=y.shape[1] // self._views)
        return scale * sinograms.flatten(1)

    def _spectra(self, y: Tensor) -> Tensor:
        spectra: Tensor = torch.fft.rfft(y.view(len(y), self._views, -1))
        return spectra
