"""Insert lesions of known size and density into the lungs of a CT slice, and mark blank places as controls.

Lengths are in millimetres, and positions are (down, across) from the image's top left corner.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import binary_fill_holes, distance_transform_edt, label
from skimage.transform import downscale_local_mean

from uqdiff.domains import CT
from uqdiff.regions import Array, Inserted, Region
from uqdiff.tasks.base import Slice

OUTLINES = ("round", "oval", "lobulated", "spiculated")
TISSUE_HU = -400  # lung and air lie below this
_LEAST_LUNG_MM2 = 800  # the trachea and the bronchi are smaller
_GAP_MM = 6  # between lesions, so that none lies in the surroundings of another
_EDGE_MM = (0.2, 0.8)  # the range of the widths over which a lesion fades out
_SAMPLE_MM, _MOST_SAMPLES = 0.2, 64  # outlines are sampled this finely, up to so many times in a pixel
_ATTEMPTS = 20
_ANGLES = np.linspace(0, 2 * math.pi, 360, endpoint=False)


def lung_mask(hu: NDArray[Any], pixel_mm: float) -> NDArray[np.bool_]:
    """Find the large spaces of air within the body of a slice [H, W], with the vessels that they enclose."""
    parts, count = label(hu > TISSUE_HU)
    if not count:
        return np.zeros(hu.shape, bool)
    body = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
    spaces, _ = label(binary_fill_holes(body) & ~body)
    is_large = np.bincount(spaces.ravel()) * pixel_mm**2 >= _LEAST_LUNG_MM2
    return np.asarray(is_large[spaces] & (spaces > 0))


@dataclass(frozen=True)
class Lesion:
    """`radii` holds the distance from its centre to its outline, at each of `_ANGLES`."""

    about: Inserted
    radii: Array
    edge_mm: float
    centre: Array

    @property
    def reach(self) -> float:
        return float(self.radii.max())

    def share(self, size: int, side_mm: float, is_soft: bool = False) -> Array:
        """Return the share of each pixel [size, size] that lies within the outline."""
        pixel, reach = side_mm / size, self.reach + 4 * self.edge_mm
        samples = min(math.ceil(pixel / _SAMPLE_MM), _MOST_SAMPLES)
        spans = [
            slice(max(int((at - reach) / pixel), 0), min(math.ceil((at + reach) / pixel), size))
            for at in self.centre
        ]
        down, across = (
            (np.arange(span.start * samples, span.stop * samples) + 0.5) * pixel / samples - at
            for span, at in zip(spans, self.centre, strict=True)
        )
        outline = np.interp(np.arctan2(down[:, None], across), _ANGLES, self.radii, period=2 * math.pi)
        depth = outline - np.hypot(down[:, None], across)
        inside = (1 + np.tanh(depth / self.edge_mm)) / 2 if is_soft else (depth > 0).astype(float)
        shares = np.zeros((size, size))
        shares[tuple(spans)] = downscale_local_mean(inside, samples)
        return shares


def with_lesions(
    source: Slice,
    sizes_mm: Sequence[float],
    densities_hu: Sequence[float],
    side_mm: float,
    finer: int,
    domain: CT,
    rng: np.random.Generator,
) -> Slice:
    """Return the slice with a lesion of each size and density, and a blank place of each size.

    They are painted on the grid of the simulation, which is `finer` times as fine as the ground truth's. In
    small lungs each size gets one density. If even that does not fit, the slice comes back as it is.
    """
    assert source.truth is not None
    size = source.truth.shape[-1]
    lung = lung_mask(domain.to_physical(torch.from_numpy(source.truth[0])).numpy(), side_mm / size)
    depth = (distance_transform_edt(lung) - 0.5) * side_mm / size  # from each pixel's centre to the pleura
    for attempt in range(2 * _ATTEMPTS):
        count = len(densities_hu) if attempt < _ATTEMPTS else 1
        wanted = [
            Inserted(diameter_mm=diameter, hu=hu, outline=str(rng.choice(OUTLINES)))
            for diameter in sorted(sizes_mm, reverse=True)
            for hu in [*rng.permutation(densities_hu)[:count].tolist(), None]
        ]
        if lesions := _placed(wanted, depth, side_mm / size, rng):
            break
    else:
        return source

    paint = partial(_painted, lesions, side_mm, domain)
    fine = source.at_size(finer * size) if source.at_size and finer > 1 else source.truth
    added = downscale_local_mean(paint(fine) - fine, (1, *[fine.shape[-1] // size] * 2))
    return replace(
        source,
        truth=(source.truth + added.round(4)).astype(np.float32),  # or its hash would depend on the CPU
        at_size=source.at_size and partial(_painted_at_size, paint, source.at_size),
        regions=[
            *source.regions,
            *(Region(str(one.about), one.share(size, side_mm), one.about) for one in lesions),
        ],
    )


def _placed(
    wanted: Sequence[Inserted], depth: Array, pixel_mm: float, rng: np.random.Generator
) -> list[Lesion]:
    """Put each at a random free place in the lung, or return none if one finds no room.

    An outline that is not round may touch the pleura, as real nodules do. Blank places may overlap.
    """
    places, depths = (np.argwhere(depth > 0) + 0.5) * pixel_mm, depth[depth > 0]
    lesions: list[Lesion] = []
    for about in wanted:
        radii = _radii(about, rng)
        centres = places + pixel_mm * rng.uniform(-0.5, 0.5, 2)
        is_free = depths >= about.diameter_mm / 2
        for other in lesions:
            if about.hu is not None or other.about.hu is not None:
                is_free &= np.hypot(*(centres - other.centre).T) >= radii.max() + other.reach + _GAP_MM
        if not is_free.any():
            return []
        lesions.append(Lesion(about, radii, rng.uniform(*_EDGE_MM), rng.choice(centres[is_free])))
    return lesions


def _radii(about: Inserted, rng: np.random.Generator) -> Array:
    """Draw an outline that has the area of a disc of the lesion's diameter."""
    angles, radii = _ANGLES - rng.uniform(0, 2 * math.pi), np.ones_like(_ANGLES)
    if about.outline == "oval":
        radii = 1 / np.hypot(np.cos(angles) / rng.uniform(1.3, 2), np.sin(angles))
    elif about.outline == "lobulated":
        for lobes in (2, 3, 4, 5):
            radii += rng.uniform(0.04, 0.15) * np.cos(lobes * angles + rng.uniform(0, 2 * math.pi))
    elif about.outline == "spiculated":
        spikes = rng.uniform(0, 2 * math.pi, (rng.integers(5, 10), 1))
        radii += (rng.uniform(0.3, 0.7, spikes.shape) * np.exp(80 * (np.cos(angles - spikes) - 1))).max(0)
    return np.asarray(radii * about.diameter_mm / 2 / math.sqrt(np.square(radii).mean()))


def _painted(
    lesions: Sequence[Lesion], side_mm: float, domain: CT, image: NDArray[np.float32]
) -> NDArray[np.float32]:
    """A lesion darkens nothing, so that vessels stay visible through ground glass."""
    for lesion in lesions:
        if lesion.about.hu is not None:
            value = min((lesion.about.hu - domain.window[0]) / domain.physical_scale, 1)
            image = image + lesion.share(image.shape[-1], side_mm, is_soft=True) * (value - image).clip(min=0)
    return image.astype(np.float32)


def _painted_at_size(paint: Any, at_size: Any, size: int) -> NDArray[np.float32]:
    return np.asarray(paint(at_size(size)))
