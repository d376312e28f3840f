"""One LightningDataModule for each data set. All take the arguments of `ImageDataModule`."""

from uqdiff.datamodules.base import ImageDataModule
from uqdiff.datamodules.batches import CaseBatch
from uqdiff.datamodules.fastmri import FastMRIDataModule
from uqdiff.datamodules.helsinki import HelsinkiDataModule
from uqdiff.datamodules.lidc import LIDCDataModule
from uqdiff.datamodules.lung_pet_ct_dx import LungPETCTDxDataModule
from uqdiff.datamodules.phantoms.chest import ChestPhantoms, LesionPhantoms
from uqdiff.datamodules.phantoms.discs import DiscPhantoms
from uqdiff.datamodules.phantoms.knee import KneePhantoms
from uqdiff.datamodules.phantoms.nuclei import NucleiPhantoms
from uqdiff.datamodules.photos import LeafPhantoms, PhotoDataModule
from uqdiff.datamodules.pictures import PictureDataModule
from uqdiff.datamodules.toy import ToyDataModule

__all__ = [
    "CaseBatch",
    "ChestPhantoms",
    "DiscPhantoms",
    "FastMRIDataModule",
    "HelsinkiDataModule",
    "ImageDataModule",
    "KneePhantoms",
    "LIDCDataModule",
    "LeafPhantoms",
    "LesionPhantoms",
    "LungPETCTDxDataModule",
    "NucleiPhantoms",
    "PhotoDataModule",
    "PictureDataModule",
    "ToyDataModule",
]
