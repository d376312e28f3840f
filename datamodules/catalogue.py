"""The data sets by name, each with the phantoms that stand in for it."""

import logging
from pathlib import Path
from typing import Any

from uqdiff.datamodules.base import ScanDataModule
from uqdiff.datamodules.chest_phantoms import ChestPhantoms, LesionPhantoms
from uqdiff.datamodules.lidc import LIDCDataModule
from uqdiff.datamodules.lung_pet_ct_dx import LungPETCTDxDataModule

log = logging.getLogger(__name__)

DATASETS: dict[str, tuple[type[ScanDataModule], type[ScanDataModule]]] = {
    "lidc": (LIDCDataModule, ChestPhantoms),
    "lung_pet_ct_dx": (LungPETCTDxDataModule, LesionPhantoms),
}


def open_dataset(name: str, root: Path | None, size: int, settings: Any) -> ScanDataModule:
    """The data in `root`; without one, that in data/<name> if it exists, else the built-in phantoms."""
    real, phantoms = DATASETS[name]
    default = Path("data", name)
    root = root or (default if default.exists() else None)
    data = real(root, size, settings) if root else phantoms(None, size, settings)
    log.info("Data: %s", data.source)
    return data
