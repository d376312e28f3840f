"""Procedural cell nuclei for scattering: mottled blobs with dark nucleoli, on a background of exactly 0."""

import numpy as np
from skimage.transform import resize_local_mean

from uqdiff.datamodules.phantoms import SLICE_NAMES, SLICES, Phantoms, texture
from uqdiff.datamodules.scans import Array, PreparedScan


class NucleiPhantoms(Phantoms):
    """Procedural cell nuclei, for scattering."""

    default_task = "scatter_180"
    title = "nuclei phantoms"
    kind = "nuclei-phantom"

    def draw(self, number: int) -> PreparedScan:
        images = [nuclei(np.random.default_rng([3, number, index]), self.size) for index in range(SLICES)]
        return PreparedScan(np.stack(images)[:, None], SLICE_NAMES)


def nuclei(rng: np.random.Generator, size: int) -> Array:
    fine = max(128, size)
    axis = (np.arange(fine, dtype=np.float32) + 0.5) / fine
    plane, image = axis + 1j * axis[:, None], np.zeros((fine, fine), dtype=np.float32)
    for attempt in range(rng.integers(3, 16)):
        margin = 0 if attempt else 0.25  # the first lies well inside
        offset = plane - complex(*rng.uniform(margin, 1 - margin, 2))
        angle = np.angle(offset)
        outline = 1 + sum(
            rng.uniform(0, 0.8 / k**2) * np.cos(k * angle + rng.uniform(0, 7)) for k in range(2, 6)
        )
        inside = np.abs(offset) < rng.uniform(0.15, 0.2) * outline
        if image[inside].any():
            continue
        chromatin = 0.58 + rng.uniform(0.2, 0.38) * np.tanh(texture(rng, fine, rng.uniform(0.008, 0.016)))
        for _ in range(rng.integers(1, 3)):
            nucleolus = np.abs(offset - complex(*rng.uniform(-0.08, 0.08, 2))) < rng.uniform(0.025, 0.065)
            chromatin[nucleolus] *= 0.35
        image[inside] = chromatin[inside]
    return np.asarray(resize_local_mean(image / image.max(), (size, size)), dtype=np.float32).clip(0, 1)
