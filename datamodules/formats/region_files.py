"""The files that `--roi` takes: boxes, or a mask. docs/intervals.md describes them."""

import csv
import io
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import nibabel
import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray

from uqdiff.regions import Array, Location, Region, looked_up
from uqdiff.support.arrays import numbers, read_arrays
from uqdiff.support.config import parse
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import require_small
from uqdiff.support.pictures import SUFFIXES, read_stack
from uqdiff.support.settings import CountOrZero, build, settings

MAX_REGIONS = 100  # in one case
MAX_TEXT_BYTES = 1_000_000
LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])  # NIfTI's x and y run the other way than DICOM's
_EDGES = ("xmin", "ymin", "xmax", "ymax")
Locations = Sequence[Location | None]  # of each case


@settings
class _Box:
    box: tuple[float, float, float, float]
    name: str | None = None
    case: CountOrZero | None = None  # None means every case
    pixels: Literal["image", "source"] = "image"


def read_regions_file(path: Path, shape: Sequence[int], locations: Locations) -> list[list[Region]]:
    """Return each case's regions, on images of `shape` [H, W]."""
    if not path.is_file():
        raise UqdiffError(f"--roi {path} is not a file.")
    name = path.name.lower()
    if name.endswith((".json", ".yaml", ".yml", ".csv")):
        boxes = _read_boxes(path, len(locations))
        regions = [[*_placed(boxes, case, shape, place, path)] for case, place in enumerate(locations)]
    elif name.endswith((".nii", ".nii.gz")):
        regions = _from_nifti(path, locations)
    elif name.endswith((".npz", *SUFFIXES)):
        regions = _from_masks(path, shape, locations)
    else:
        raise UqdiffError(
            f"--roi takes boxes (.json, .yaml or .csv) or a mask (.npy, .npz, .png, .tif or .nii), "
            f"not {path}."
        )
    regions = [[region for region in own if region.size > 0] for own in regions]
    if not any(regions):
        raise UqdiffError(f"{path} marks no pixel of these cases.")
    if max(map(len, regions)) > MAX_REGIONS:
        raise UqdiffError(f"{path} gives one case more than the limit of {MAX_REGIONS} regions.")
    return regions


def _read_boxes(path: Path, cases: int) -> list[_Box]:
    require_small(path, path.stat().st_size, MAX_TEXT_BYTES)
    listed = _rows(path) if path.suffix.lower() == ".csv" else parse(path.read_bytes(), str(path))
    if isinstance(listed, dict) or (isinstance(listed, list) and listed and all(map(np.isscalar, listed))):
        listed = [listed]
    if not isinstance(listed, list):
        raise UqdiffError(f"{path} must hold a list of boxes, each as [xmin, ymin, xmax, ymax].")
    boxes = [build(_Box, one if isinstance(one, dict) else {"box": one}, f"{path}: ") for one in listed]
    if late := [box.case for box in boxes if (box.case or 0) >= cases]:
        raise UqdiffError(f"{path} names case {late[0]}, and the run has cases 0 to {cases - 1}.")
    return boxes


def _rows(path: Path) -> list[dict[str, Any]]:
    try:
        reader = csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig")), skipinitialspace=True)
        rows = [{key.strip().lower(): value for key, value in row.items() if value} for row in reader]
        return [{"box": [row.pop(edge) for edge in _EDGES]} | row for row in rows]
    except (UnicodeDecodeError, KeyError, AttributeError, csv.Error):
        columns = ",".join(_EDGES)
        raise UqdiffError(f"{path} must be UTF-8 text with commas, and the columns {columns}.") from None


def _placed(
    boxes: Sequence[_Box], case: int, shape: Sequence[int], location: Location | None, path: Path
) -> Iterator[Region]:
    for number, one in enumerate(boxes, start=1):
        if one.case not in (None, case):
            continue
        source = _located(location, path) if one.pixels == "source" else None
        height, width = source.source.shape if source else shape
        xmin, ymin, xmax, ymax = one.box
        if not (0 <= xmin < xmax <= width and 0 <= ymin < ymax <= height):
            cure = "" if source else " If it counts the scan's own pixels, add `pixels: source`."
            raise UqdiffError(
                f"{list(one.box)} in {path} is not [xmin, ymin, xmax, ymax] "
                f"within {width} x {height} px.{cure}"
            )
        region = Region.of_box(one.name or f"region {number}", one.box, (height, width))
        yield Region(region.name, source.shrunk(region.weights >= 0.5)) if source else region


def _located(location: Location | None, path: Path) -> Location:
    if location is None:
        raise UqdiffError(
            f"{path} is on a scan's own pixels, and these cases do not say where those lie. "
            "Give it on the pixels of the reconstruction."
        )
    return location


def _labelled(values: NDArray[Any], path: Path) -> dict[str, NDArray[np.bool_]]:
    """Split a mask by its values. 0 is the background."""
    labels = np.unique(values[values != 0])
    if len(labels) > MAX_REGIONS or (labels % 1).any() or (labels < 0).any():
        raise UqdiffError(
            f"{path} is not a mask. It must hold 0 outside, and in each of at most {MAX_REGIONS} regions one "
            "whole number."
        )
    return {f"region {int(label) if len(labels) > 1 else 1}": values == label for label in labels}


def _from_masks(path: Path, shape: Sequence[int], locations: Locations) -> list[list[Region]]:
    if path.suffix.lower() in (".npy", ".npz"):
        masks = numbers(read_arrays(path, "mask")["mask"], str(path), np.float32)
    else:
        pictures = read_stack(path, 1)
        masks = pictures[..., :3].max(-1) * (pictures[..., 3] > 0 if pictures.shape[-1] == 4 else 1)
        if len(np.unique(masks)) > 16:  # a brush with soft edges, or JPEG
            raise UqdiffError(
                f"{path} has many shades, so it is not a mask. Save it with hard edges, as PNG."
            )
    masks = masks.reshape(-1, *np.atleast_2d(masks).shape[-2:])
    if len(masks) not in (1, len(locations)):
        raise UqdiffError(
            f"{path} holds {len(masks)} masks. Give one, or one for each of the {len(locations)} cases."
        )
    regions = []
    for case, location in enumerate(locations):
        mask = masks[case % len(masks)]
        if mask.shape == tuple(shape):
            regions.append([Region(name, one.astype(float)) for name, one in _labelled(mask, path).items()])
        elif location and mask.shape == tuple(location.source.shape):
            regions.append(
                [Region(name, location.shrunk(one)) for name, one in _labelled(mask, path).items()]
            )
        else:
            wanted = f"{list(shape)}" + (
                f" or the scan's own {list(location.source.shape)}" if location else ""
            )
            raise UqdiffError(f"The mask in {path} is {list(mask.shape)}. It must be {wanted}.")
    return regions


def _from_nifti(path: Path, locations: Locations) -> list[list[Region]]:
    """The mask is laid on each case by its position in the patient."""
    try:
        image: Any = nibabel.load(path)
        require_small("its volume", 8 * np.prod(image.shape, dtype=float))
        values, to_index = (
            np.asarray(image.dataobj).reshape((*image.shape, 1)[:3]),
            np.linalg.inv(image.affine),
        )
    except Exception as error:  # nibabel and gzip share no exception type
        raise UqdiffError(f"Cannot read {path} as one NIfTI volume: {str(error).rstrip('.')}.") from None

    def is_inside(mask: NDArray[np.bool_], points: Array) -> NDArray[np.bool_]:
        return looked_up(mask, apply_affine(to_index, LPS_TO_RAS * points))

    masks, grids = _labelled(values, path), [_located(location, path).grid for location in locations]
    regions = [
        [Region(name, grid.coverage(partial(is_inside, mask))) for name, mask in masks.items()]
        for grid in grids
    ]
    if masks and not any(region.size for own in regions for region in own):
        number = _fullest_slice(values, image.affine)
        raise UqdiffError(
            f"{path} marks no pixel of these cases. It is largest on its slice {number}, counted from 0 by "
            f"rising z. If it has the scan's slices, add --slices {number}."
        )
    return regions


def _fullest_slice(mask: NDArray[Any], affine: Array) -> int:
    axis = int(abs(affine[2, :3]).argmax())
    sizes = np.count_nonzero(np.moveaxis(mask, axis, 0), axis=(1, 2))
    return int(sizes[:: int(np.sign(affine[2, axis]))].argmax())
