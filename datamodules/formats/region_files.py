"""The files that `--roi` takes: boxes, or a mask. docs/intervals.md describes them."""

import logging
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

import nibabel
import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray

from uqdiff.regions import Array, Grid, Location, Region, looked_up
from uqdiff.support.config import parse
from uqdiff.support.errors import BadFileError, UqdiffError, canonical, reading, unknown
from uqdiff.support.files import require_small
from uqdiff.support.masks import Labels, labels_of, read_mask
from uqdiff.support.pictures import SUFFIXES
from uqdiff.support.settings import CountOrZero, build, settings
from uqdiff.support.spreadsheets import read_rows

log = logging.getLogger(__name__)

MAX_REGIONS = 100  # in one case
MAX_TEXT_BYTES = 1_000_000
LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])  # NIfTI's x and y run the other way than DICOM's
_TABLES = (".csv", ".tsv", ".txt")
_LISTED = 8  # regions, in the line that says what was found
_EDGES = ("xmin", "ymin", "xmax", "ymax")
Locations = Sequence[Location | None]  # of each case


@settings
class _Box:
    box: tuple[float, float, float, float]
    name: str | int | float | None = None
    case: CountOrZero | None = None  # None means every case
    pixels: Literal["image", "source"] = "image"


def read_regions_file(path: Path, shape: Sequence[int], locations: Locations) -> list[list[Region]]:
    """Return each case's regions, on images of `shape` [H, W]."""
    if not path.is_file():
        raise UqdiffError(f"--roi {path} is not a file.")
    name = path.name.lower()
    if name.endswith((".json", ".yaml", ".yml", *_TABLES)):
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
    case, own = next(pair for pair in enumerate(regions) if pair[1])
    sizes = ", ".join(f"{region.name} ({region.size:.4g} px)" for region in own[:_LISTED])
    more = f" and {len(own) - _LISTED} more" * (len(own) > _LISTED)
    log.info("Regions in %s, on case %d: %s%s.", path, case, sizes, more)
    return regions


def _read_boxes(path: Path, cases: int) -> list[_Box]:
    require_small(path, path.stat().st_size, MAX_TEXT_BYTES)
    listed = _rows(path) if path.suffix.lower() in _TABLES else parse(path.read_bytes(), str(path))
    if isinstance(listed, dict) or (isinstance(listed, list) and listed and all(map(np.isscalar, listed))):
        listed = [listed]
    if not isinstance(listed, list):
        raise UqdiffError(f"{path} must hold a list of boxes, each as [xmin, ymin, xmax, ymax].")
    boxes = [build(_Box, one if isinstance(one, dict) else {"box": one}, f"{path}: ") for one in listed]
    if late := [box.case for box in boxes if (box.case or 0) >= cases]:
        raise UqdiffError(f"{path} names case {late[0]}, and the run has cases 0 to {cases - 1}.")
    return boxes


def _rows(path: Path) -> list[dict[str, Any]]:
    """A column that says nothing about a box is left out by name. One that may be misspelt is refused."""
    rows, known = read_rows(path), {canonical(name): name for name in (*_EDGES, "name", "case", "pixels")}
    columns = {name: known.get(canonical(name)) for name in (rows[0] if rows else ())}
    if rows and (missing := [edge for edge in _EDGES if edge not in columns.values()]):
        raise UqdiffError(f"{path} has no column {missing[0]}. Its first line must name {', '.join(_EDGES)}.")
    others = [name for name, meaning in columns.items() if not meaning and not name.startswith("Unnamed")]
    free = [name for name in known if name not in columns.values()]
    for name in (name for name in others if get_close_matches(name.lower(), free, cutoff=0.8)):
        raise unknown(f"column in {path}:", name, free)
    if others:
        message = "%s: the columns %s are not used. To give a box to one case, name that column case."
        log.warning(message, path, ", ".join(others))
    boxes = []
    for row in rows:
        cells = {meaning: row[name] for name, meaning in columns.items() if meaning}
        edges = [re.sub(r"^(\d+),(\d+)$", r"\1.\2", cells.pop(edge)) for edge in _EDGES]  # a decimal comma
        rest = {key: cell.lower() if key == "pixels" else cell for key, cell in cells.items() if cell}
        boxes.append({"box": edges} | rest)
    return boxes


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
        region = Region.of_box(
            f"region {number}" if one.name is None else str(one.name), one.box, (height, width)
        )
        yield Region(region.name, source.shrunk(region.weights >= 0.5)) if source else region


def _located(location: Location | None, path: Path) -> Location:
    if location is None:
        raise UqdiffError(
            f"{path} is on a scan's own pixels, and these cases do not say where those lie. "
            "Give it on the pixels of the reconstruction."
        )
    return location


def _names(labels: Labels) -> dict[int, str]:
    """Name each label but 0."""
    present = [int(label) for label in np.unique(labels) if label]
    return {label: f"region {label if len(present) > 1 else 1}" for label in present}


def _from_masks(path: Path, shape: Sequence[int], locations: Locations) -> list[list[Region]]:
    masks = read_mask(path)
    if any(np.all(mask[[0, -1]]) and np.all(mask[:, [0, -1]]) and not mask.all() for mask in masks):
        log.warning(
            "A region of %s runs all round its edge. It may be inverted: the background must be black.", path
        )
    if len(masks) not in (1, len(locations)):
        raise UqdiffError(
            f"{path} holds {len(masks)} masks. Give one, or one for each of the {len(locations)} cases."
        )
    regions = []
    for case, location in enumerate(locations):
        mask = masks[case % len(masks)]
        if mask.shape == tuple(shape):
            regions.append([Region(name, (mask == k).astype(float)) for k, name in _names(mask).items()])
        elif location and mask.shape == tuple(location.source.shape):
            regions.append([Region(name, location.shrunk(mask == k)) for k, name in _names(mask).items()])
        else:
            wanted = f"{list(shape)}" + (
                f" or the scan's own {list(location.source.shape)}" if location else ""
            )
            raise UqdiffError(f"The mask in {path} is {list(mask.shape)}. It must be {wanted}.")
    return regions


def _from_nifti(path: Path, locations: Locations) -> list[list[Region]]:
    """The mask is laid on each case by its position in the patient."""
    with reading(path, "a NIfTI volume"):
        image: Any = nibabel.load(path)
        require_small(path, 8 * np.prod(image.shape, dtype=float))
        if np.prod(image.shape[3:]) > 1:
            raise BadFileError(f"it is {list(image.shape)}, and a mask is one volume")
        values = np.asarray(image.dataobj).reshape((*image.shape, 1)[:3])
        to_index = np.linalg.inv(image.affine)
    labels = labels_of(values.T, path).T
    names = _names(labels)
    if len(names) > MAX_REGIONS:
        raise UqdiffError(f"{path} has {len(names)} labels, and the limit is {MAX_REGIONS}.")

    def on_grid(grid: Grid) -> list[Region]:
        found = looked_up(labels, apply_affine(to_index, LPS_TO_RAS * grid.samples()))
        return [Region(name, grid.shares(found == k)) for k, name in names.items() if (found == k).any()]

    regions = [on_grid(_located(location, path).grid) for location in locations]
    if names and not any(regions):
        number = _fullest_slice(labels, image.affine)
        raise UqdiffError(
            f"{path} marks no pixel of these cases. It is largest on its slice {number}, counted from 0 by "
            f"rising z. If it has the scan's slices, add --slices {number}."
        )
    return regions


def _fullest_slice(mask: NDArray[Any], affine: Array) -> int:
    axis = int(abs(affine[2, :3]).argmax())
    sizes = np.count_nonzero(np.moveaxis(mask, axis, 0), axis=(1, 2))
    return int(sizes[:: int(np.sign(affine[2, axis]))].argmax())
