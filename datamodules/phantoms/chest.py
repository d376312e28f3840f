"""Procedural chest phantoms for CT."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from uqdiff.datamodules.formats.hounsfield import Frame, windowed
from uqdiff.datamodules.phantoms import SLICE_NAMES, SLICES, Phantoms, texture
from uqdiff.datamodules.scans import Array, PreparedScan
from uqdiff.domains import CT
from uqdiff.observation import Box

AIR, LUNG, FAT, MUSCLE, BLOOD, MARROW, BONE = -1000, -850, -100, 40, 130, 250, 750


class ChestPhantoms(Phantoms):
    """Procedural chest CT of 100 made-up patients."""

    default_task = "ct"
    domain: CT
    title = "chest phantoms"
    kind = "chest-phantom"
    lesions: ClassVar[bool] = False

    def draw(self, number: int) -> PreparedScan:
        images, boxes = [], []
        for index in range(SLICES):
            rng = np.random.default_rng([int(self.lesions), number, index])
            hu, box = chest(rng, self.size, self.lesions)
            images.append(hu)
            boxes += [(index, box)] if box else []
        return PreparedScan(windowed(np.stack(images), self.domain), SLICE_NAMES, boxes)


class LesionPhantoms(ChestPhantoms):
    """Procedural chest CT with one boxed lung mass in each slice, which `ChestPhantoms` never have."""

    default_task = "ct_ood"
    kind = "lesion-phantom"
    lesions = True


def chest(rng: np.random.Generator, size: int, lesion: bool) -> tuple[Array, Box | None]:
    """Make one slice in HU, and the box of its lesion."""
    fine = max(128, size)
    axis = (np.arange(fine, dtype=np.float32) + 0.5) / fine * 2 - 1
    width, depth = rng.uniform(0.76, 0.93), rng.uniform(0.52, 0.68)
    # Coordinates in which the body is the unit disc; v grows towards the back.
    u, v = (axis - rng.normal(0, 0.015))[None] / width, (axis - rng.normal(0, 0.025))[:, None] / depth

    def ellipse(cu: float, cv: float, ru: float, rv: float, power: float = 2.0) -> NDArray[np.bool_]:
        inside: NDArray[np.bool_] = np.abs((u - cu) / ru) ** power + np.abs((v - cv) / rv) ** power < 1
        return inside

    def disc(cu: float, cv: float, radius: float) -> NDArray[np.bool_]:
        return ellipse(cu, cv, radius / width, radius / depth)

    hu = np.full((fine, fine), AIR, dtype=np.float32)
    hu[ellipse(0, 0, 1, 1, 2.4)] = FAT
    wall = rng.uniform(0.88, 0.95)
    hu[ellipse(0, 0, wall, wall, 2.4)] = MUSCLE
    level = rng.uniform(0.8, 1.0)  # the lungs shrink towards the apex
    lungs = ellipse(-0.42, 0, 0.33 * level, 0.68 * level) | ellipse(0.42, 0.02, 0.32 * level, 0.66 * level)
    hu[lungs] = LUNG + rng.normal(0, 25)
    for _ in range(24):  # vessels
        hu[disc(rng.uniform(-0.7, 0.7), rng.uniform(-0.6, 0.6), rng.uniform(0.008, 0.022)) & lungs] = -150
    hu[ellipse(rng.normal(0.08, 0.03), -0.22, *rng.uniform((0.16, 0.22), (0.3, 0.38)))] = BLOOD
    hu[disc(rng.normal(0.12, 0.015), 0.27, 0.065)] = BLOOD + 60  # aorta
    hu[disc(0, 0.52, 0.1)], hu[disc(0, 0.52, 0.075)] = BONE, MARROW
    hu[ellipse(0, 0.8, 0.03, 0.1) | ellipse(0, -0.78, 0.09, 0.05)] = BONE  # spinous process, sternum
    for angle in np.linspace(-1.05, 1.05, 5) + rng.uniform(-0.2, 0.2):  # ribs
        for side in (-1, 1):
            hu[disc(side * 0.83 * np.cos(angle), 0.82 * np.sin(angle), 0.027)] = BONE

    box = None
    if lesion:
        cu, cv, radius = rng.choice([-0.47, 0.47]), rng.uniform(-0.05, 0.35), rng.uniform(0.055, 0.1)
        mass = disc(cu, cv, radius)
        for du, dv in rng.uniform(-0.8, 0.8, (3, 2)) * radius:
            mass |= disc(cu + du, cv + dv, 0.65 * radius)
        hu[mass] = MUSCLE
        rows, columns = np.nonzero(mass)
        edges = (int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1)
        box = Frame().box(edges, hu.shape, size)
    mottle = 18 * texture(rng, fine, 1 / 128)
    return Frame().image(gaussian_filter(hu + mottle * (hu > AIR), fine / 200), size), box
