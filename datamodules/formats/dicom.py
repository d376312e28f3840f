"""Find CT slices among a folder's files and read them in Hounsfield units. Every fact comes from headers."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom.misc import is_dicom
from pydicom.pixels.processing import apply_modality_lut
from pydicom.uid import CTImageStorage

from uqdiff.datamodules.cache import CACHE_REVISION
from uqdiff.datamodules.scans import Array, Skipped, file_key
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import cache_path, digest, write_json
from uqdiff.support.progress import progress

SAME_Z_MM = 0.01
MAX_SIDE = 4096
_PREAMBLE_BYTES = 132
_REMEDY = "Download it again, or move it out of the folder."


class Header(NamedTuple):
    path: Path
    patient: str
    series: str
    uid: str
    instance: int
    z: float  # mm along the slice normal


def find_slices(root: Path, paths: Sequence[Path], skipped: Skipped) -> list[Header]:
    """Find the axial grey-scale CT slices among `paths`. Headers of unchanged files come from the cache."""
    index = cache_path("headers", f"{digest(CACHE_REVISION, str(root.absolute()))}.json")
    known: dict[str, Any] = {}
    with suppress(FileNotFoundError, ValueError):
        known = json.loads(index.read_bytes())
    headers: dict[str, Any] = {}
    slices = []
    try:
        for path in progress(paths, "Reading headers", unit="file"):
            key = file_key(path)
            header = headers[key] = known.get(key) or _classify(path)
            if isinstance(header, str):
                skipped.add(header)
            else:
                slices.append(Header(path, *header))
    finally:  # one bad file near the end of a large set must not cost the headers before it
        if headers.keys() - known.keys():
            write_json(index, headers if len(headers) == len(paths) else known | headers)
    return slices


def group_series(slices: Iterable[Header], skipped: Skipped) -> list[list[Header]]:
    """Sort slices into series by rising z. Of slices at one z, the lowest InstanceNumber stays."""
    groups = defaultdict(list)
    for item in slices:
        groups[item.patient, item.series].append(item)
    series = []
    for group in groups.values():
        levels: list[list[Header]] = []
        for item in sorted(group, key=lambda item: item.z):
            if levels and item.z - levels[-1][0].z < SAME_Z_MM:
                levels[-1].append(item)
            else:
                levels.append([item])
        skipped.add("slices at a repeated z", len(group) - len(levels))
        series.append([min(level, key=lambda item: (item.instance, item.uid)) for level in levels])
    return series


def read_hu(path: Path) -> Array:
    try:
        dataset = pydicom.dcmread(path)
        return np.asarray(apply_modality_lut(dataset.pixel_array, dataset), dtype=np.float32)
    except Exception as error:  # the decoders share no exception type
        reason = " ".join(str(error).split())
        raise UqdiffError(f"Cannot decode the pixels of {path}: {reason}. {_REMEDY}") from None


def _classify(path: Path) -> str | tuple[str, str, str, int, float]:
    """Return the fields of a usable slice, or the reason for skipping the file."""
    if path.name.startswith("._"):
        return "macOS stubs"
    if not is_dicom(path):
        if path.suffix.lower() == ".dcm" and path.stat().st_size < _PREAMBLE_BYTES:
            raise UqdiffError(f"{path} is truncated. {_REMEDY}")
        return "other files"
    try:
        with warnings.catch_warnings(action="ignore"):  # about the spelling of values that we do not use
            return _read_header(path)
    except Exception as error:  # a cut-off header fails in many ways
        raise UqdiffError(f"{path} is truncated or damaged ({error}). {_REMEDY}") from None


def _read_header(path: Path) -> str | tuple[str, str, str, int, float]:
    header = pydicom.dcmread(path, defer_size=1024)
    if not header:
        raise ValueError("it has no header")
    modality = header.get("Modality")
    if modality != "CT" and (modality or header.file_meta.get("MediaStorageSOPClassUID") != CTImageStorage):
        return f"{modality or 'non-image'} files"
    if "PixelData" in header or header.file_meta.get("MediaStorageSOPClassUID") == CTImageStorage:
        _check_complete(path, header)
    else:
        return "non-image files"
    if header.SamplesPerPixel != 1 or header.get("PhotometricInterpretation") == "PALETTE COLOR":
        return "colour images"
    if "LOCALIZER" in (header.get("ImageType") or ()):
        return "localizers"
    if int(header.get("NumberOfFrames") or 1) > 1:
        return "multi-frame images"
    if not header.get("ImagePositionPatient"):
        return "images without a position"
    axes = np.array(header.get("ImageOrientationPatient") or (1, 0, 0, 0, 1, 0), dtype=float)
    normal = np.cross(axes[:3], axes[3:])
    if abs(normal[2]) < 0.8:  # a gantry tilts by 30 degrees at most
        return "non-axial slices"
    if max(header.Rows, header.Columns) > MAX_SIDE:
        raise ValueError(f"it claims more than the limit of {MAX_SIDE} pixels a side")
    patient = str(header.get("PatientID") or "").strip()
    if not patient:
        return "slices without a PatientID"
    z = float(normal @ np.array(header.ImagePositionPatient, dtype=float))
    instance = int(header.get("InstanceNumber") or 0)
    return patient, str(header.SeriesInstanceUID), str(header.SOPInstanceUID), instance, z


def _check_complete(path: Path, header: pydicom.Dataset) -> None:
    """Notice a cut-off download now, without decoding: the slice may never be among those prepared."""
    if "PixelData" not in header:
        raise ValueError("it has no pixel data")
    syntax = header.file_meta.TransferSyntaxUID
    if syntax.is_encapsulated or syntax.is_deflated:
        return  # pydicom has read to their end marker, or it would not have kept the element
    pixels: Any = header.get_item("PixelData", keep_deferred=True)
    if pixels.value_tell + pixels.length > path.stat().st_size:
        raise ValueError("its pixel data ends early")
