"""Acquisitions: how images are measured. There is one in each file, and a task names it in its YAML file."""

from uqdiff.tasks.base import Acquisition
from uqdiff.tasks.ct.acquisition import CTAcquisition, PhysicalCT, SparseViewCT
from uqdiff.tasks.mri.acquisition import CartesianMRI
from uqdiff.tasks.pictures import Deblurring, Inpainting, PhaseRetrieval, SuperResolution
from uqdiff.tasks.scatter import BornScattering
from uqdiff.tasks.toy import ToyAcquisition

__all__ = [
    "Acquisition",
    "BornScattering",
    "CTAcquisition",
    "CartesianMRI",
    "Deblurring",
    "Inpainting",
    "PhaseRetrieval",
    "PhysicalCT",
    "SparseViewCT",
    "SuperResolution",
    "ToyAcquisition",
]
