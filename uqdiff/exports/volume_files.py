"""One file for each evenly spaced volume: NIfTI, or TIFF as ImageJ writes it."""

import gzip
from pathlib import Path

import nibabel
import numpy as np
import tifffile

from uqdiff.datamodules.formats.region_files import LPS_TO_RAS
from uqdiff.exports.stacks import Stack, Volume
from uqdiff.support.files import atomic


def write_nifti(stem: Path, volume: Volume, stack: Stack, about: str) -> Path:
    grid, affine = stack.grid, np.eye(4)
    step = grid.normal * (stack.step @ grid.normal)
    affine[:3] = LPS_TO_RAS[:, None] * np.array([grid.across, grid.down, step, grid.origin]).T
    image = nibabel.Nifti1Image(volume.T, affine)
    code = "scanner" if stack.is_located else "aligned"
    image.set_qform(affine, code)
    image.set_sform(affine, code)
    image.header.set_xyzt_units("mm" if stack.is_located else "unknown")
    image.header["descrip"] = about.encode("ascii", "replace")[:79]
    with atomic(path := stem.with_name(f"{stem.name}.nii.gz")) as temporary:
        temporary.write_bytes(gzip.compress(image.to_bytes(), mtime=0))
    return path


def write_tiff(stem: Path, volume: Volume, stack: Stack, about: str) -> Path:
    """TIFF has fields for the spacing alone. The position and the orientation go into ImageJ's `Info`."""
    grid = stack.grid
    placement = {"origin": grid.origin, "across": grid.across, "down": grid.down, "step": stack.step}
    lines = [
        f"{name} (LPS, mm) = {np.asarray(vector).round(4).tolist()}" for name, vector in placement.items()
    ]
    # Of metric units, TIFF's own tag knows only centimetres.
    unit, tag, millimetres = ("cm", "CENTIMETER", 10) if stack.is_located else ("pixel", "NONE", 1)
    metadata = {
        "axes": "ZYX",
        "unit": unit,
        "spacing": float(np.linalg.norm(stack.step)) / millimetres,
        "Info": "\n".join([about, *(lines if stack.is_located else ())]),
    }
    down, across = millimetres / grid.spacing
    with atomic(path := stem.with_name(f"{stem.name}.tif")) as temporary:
        tifffile.imwrite(
            temporary, volume, imagej=True, resolution=(across, down), resolutionunit=tag, metadata=metadata
        )
    return path
