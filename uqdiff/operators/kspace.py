"""From fully sampled k-space and coil maps to a target image. Zero frequency is at the centre."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqdiff.support.errors import UqdiffError

Complex = NDArray[np.complexfloating[Any, Any]]
CALIBRATION = 24  # ESPIRiT uses this many central samples a side
_AXES = (-2, -1)


def fft(x: Complex, axes: tuple[int, ...] = _AXES) -> Complex:
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(x, axes), axes=axes, norm="ortho"), axes)


def ifft(k: Complex, axes: tuple[int, ...] = _AXES) -> Complex:
    return np.fft.fftshift(np.fft.ifftn(np.fft.ifftshift(k, axes), axes=axes, norm="ortho"), axes)


def crop(x: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """Return the centre of the last two axes."""
    top, left = x.shape[-2] // 2 - height // 2, x.shape[-1] // 2 - width // 2
    return x[..., top : top + height, left : left + width]


def espirit(kspace: Complex, calibration: int = CALIBRATION) -> Complex:
    """Estimate coil maps from k-space [coils, H, W]. Their squares sum to 1 in the body, and 0 outside."""
    try:
        from sigpy.mri.app import EspiritCalib  # seconds to import
    except ImportError:
        raise UqdiffError('Coil maps need sigpy. Install it with: pip install "sigpy>=0.1.27"') from None
    scaled = (kspace / np.abs(kspace).max()).astype(np.complex64)
    maps = EspiritCalib(scaled, min(calibration, *kspace.shape[1:]), show_pbar=False).run()
    return np.asarray(np.nan_to_num(maps))


def unit_maps(maps: Complex) -> Complex:
    """Scale coil maps to a root sum of squares of 1, wherever they are not all 0."""
    rss = np.linalg.norm(maps, axis=0)
    return np.asarray(maps / np.where(rss > 0, rss, 1))


def mvue(kspace: Complex, maps: Complex) -> Complex:
    """Return the minimum-variance unbiased estimate of the image, given unit maps."""
    return np.asarray((maps.conj() * ifft(kspace)).sum(0))


def noise_level(kspace: Complex, maps: Complex) -> float:
    """Estimate the deviation of the complex noise, from what no image could explain in the coil images.

    It takes in any error of the maps, which to a solver is noise too.
    """
    unexplained = ifft(kspace) - maps * mvue(kspace, maps)
    freedom = kspace.size - int(np.count_nonzero(maps.any(0)))
    return float(np.linalg.norm(unexplained) / np.sqrt(max(freedom, 1)))
