"""The data sets by name, each with the phantoms that stand in for it."""

import logging
from pathlib import Path
from typing import Any

from uqdiff.datamodules.base import ImageDataModule
from uqdiff.datamodules.chest_phantoms import ChestPhantoms, LesionPhantoms
from uqdiff.datamodules.fastmri import FastMRIDataModule
from uqdiff.datamodules.knee_phantoms import KneePhantoms
from uqdiff.datamodules.lidc import LIDCDataModule
from uqdiff.datamodules.lung_pet_ct_dx import LungPETCTDxDataModule
from uqdiff.datamodules.nuclei_phantoms import NucleiPhantoms
from uqdiff.datamodules.pictures import PictureDataModule
from uqdiff.datamodules.toy import ToyDataModule
from uqdiff.errors import UqdiffError
from uqdiff.priors.base import Shape
from uqdiff.tasks import NoSettings

log = logging.getLogger(__name__)

DATASETS: dict[str, tuple[type[ImageDataModule] | None, type[ImageDataModule]]] = {
    "toy": (None, ToyDataModule),
    "lidc": (LIDCDataModule, ChestPhantoms),
    "lung_pet_ct_dx": (LungPETCTDxDataModule, LesionPhantoms),
    "fastmri": (FastMRIDataModule, KneePhantoms),
    "scatter": (PictureDataModule, NucleiPhantoms),
}


def open_dataset(name: str, root: Path | None, size: int, settings: Any) -> ImageDataModule:
    """The data in `root`; without one, that in data/<name> if it exists, else the built-in phantoms."""
    real, phantoms = DATASETS[name]
    if root and not real:
        raise UqdiffError("The toy makes its own data. Leave out --data, or choose another --task.")
    default = Path("data", name)
    root = root or (default if default.exists() else None)
    data = real(root, size, settings) if real and root else phantoms(None, size, settings)
    log.info("Data: %s", data.source)
    return data


def open_pictures(root: Path | None, shape: Shape) -> ImageDataModule:
    """The truths of the task `custom`."""
    if root is None:
        raise UqdiffError("The task custom needs truths from --data or task.truth=prior, or a --measurement.")
    if shape[0] not in (1, 3) or shape[1] != shape[2]:
        raise UqdiffError(
            f"--data gives square grey or RGB pictures, and the prior's shape is {list(shape)}."
        )
    log.info("Data: %s", root)
    data = PictureDataModule(root, shape[-1], NoSettings())
    data.channels = shape[0]
    return data
