"""Transform, check and combine multi-coil k-space. Zero frequency is at the centre."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

from uqdiff.support.errors import UqdiffError

Complex = NDArray[np.complexfloating[Any, Any]]
CALIBRATION = 24  # ESPIRiT uses this many central samples a side
_AXES = (-2, -1)
_OFF_CENTRE = 10  # times the energy at the centre


def fft(x: Complex, axes: tuple[int, ...] = _AXES) -> Complex:
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(x, axes), axes=axes, norm="ortho"), axes)


def ifft(k: Complex, axes: tuple[int, ...] = _AXES) -> Complex:
    return np.fft.fftshift(np.fft.ifftn(np.fft.ifftshift(k, axes), axes=axes, norm="ortho"), axes)


def crop(x: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """Return the centre of the last two axes."""
    top, left = x.shape[-2] // 2 - height // 2, x.shape[-1] // 2 - width // 2
    return x[..., top : top + height, left : left + width]


def narrowed(kspace: Complex, side: int, axis: int) -> Complex:
    """Cut the field of view down to its central `side` pixels along `axis`, which must be fully sampled."""
    start = kspace.shape[axis] // 2 - side // 2
    return fft(ifft(kspace, (axis,)).take(range(start, start + side), axis), (axis,))


def low_resolution(kspace: Complex, side: int) -> NDArray[Any]:
    """Return the magnitude image [H, W] of the central `side` x `side` samples of k-space [coils, H, W]."""
    taper, window = np.hanning(side + 2)[1:-1], np.zeros(kspace.shape[1:])
    crop(window, side, side)[:] = np.outer(taper, taper)
    return np.asarray(np.linalg.norm(ifft(kspace * window), axis=0))


def require_centred(kspace: Complex, name: object) -> None:
    """Refuse k-space [coils, H, W] whose zero frequency, or whose image, plainly is not at the centre.

    It is not moved there, since the samples do not tell whether the image needs shifting too.
    """
    cure = "Save it as fftshift(fft2(ifftshift(image))), over the last two axes."
    energy = uniform_filter((np.abs(kspace) ** 2).sum(0), 3, mode="wrap")
    rows, columns = energy.shape
    if energy.max() > _OFF_CENTRE * crop(energy, max(rows // 16, 1), max(columns // 16, 1)).max():
        peak = [int(index) for index in np.unravel_index(energy.argmax(), energy.shape)]
        raise UqdiffError(
            f"The k-space of {name} is not centred: its peak is near {peak}, and zero frequency must lie at "
            f"{[rows // 2, columns // 2]}. {cure} Fill the missing part of a partial echo with zeros."
        )
    power = low_resolution(kspace, min(CALIBRATION, rows, columns)) ** 2
    middle, corners = (
        crop(x, rows // 3 + 1, columns // 3 + 1).sum() for x in (power, np.fft.fftshift(power))
    )
    if corners > _OFF_CENTRE * middle:
        raise UqdiffError(
            f"The image of {name} lies in the corners, as it does without the ifftshift. {cure}"
        )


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
    measured = np.count_nonzero(kspace.any(0)) / kspace[0].size  # zeros that pad k-space hold no noise
    return float(np.linalg.norm(unexplained) / np.sqrt(max(freedom * measured, 1)))
