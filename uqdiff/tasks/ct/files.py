"""Read measured sinograms as scanners and challenges store them. docs/scanners.md lists the formats."""

import logging
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import tifffile
from numpy.typing import NDArray

from uqdiff.support.arrays import numbers, read_arrays
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import MAX_BYTES, open_hdf5, require_small
from uqdiff.tasks.recordings import stack_of

log = logging.getLogger(__name__)

Array = NDArray[np.float64]
SCANNER_SUFFIXES = (".mat", ".h5", ".hdf5", ".tif", ".tiff")
_HELSINKI = {
    "source_mm": "distanceSourceOrigin",
    "detector_mm": "distanceSourceDetector",
    "bin_mm": "pixelSizePost",
}
_PACKED = {"source_mm": "source_origin_mm", "detector_mm": "source_detector_mm", "bin_mm": "bin_mm"}
_LARGEST_INTEGRAL = 30  # no scanner counts one photon in e^30


@dataclass(frozen=True)
class Sinograms:
    values: Array  # [slices, views, bins], -log of the transmission
    angles: Array | None = None  # in degrees
    weights: Array | None = None  # [slices, views, bins]; inverse variances, up to one factor
    geometry: dict[str, Any] = field(default_factory=dict)  # the `task.*` settings that the file states
    challenge_angles: Array | None = None


def read_sinograms(path: Path, rows: tuple[int, int] | None = None) -> Sinograms:
    """`rows` are the first and the last slice to take."""
    if not path.is_file():
        raise UqdiffError(f"{path} is not a file.")
    chosen, suffix = slice(None) if rows is None else slice(rows[0], rows[1] + 1), path.suffix.lower()
    try:
        if suffix not in (".h5", ".hdf5"):  # of those, only some rows are read
            require_small(path, path.stat().st_size)
        if suffix in (".h5", ".hdf5"):
            found = _data_exchange(path, chosen)
        elif suffix in (".tif", ".tiff"):
            found = Sinograms(_stack(tifffile.imread(path), path)[chosen])
        else:
            found = _helsinki(path) if suffix == ".mat" else _arrays(path, chosen)
    except (
        OSError,
        ValueError,
        TypeError,
        LookupError,
        NotImplementedError,
        scipy.io.matlab.MatReadError,
    ) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise UqdiffError(f"Cannot read a sinogram from {path}: {reason}.") from None
    if not len(found.values):
        raise UqdiffError(f"task.rows = {list(rows or ())} selects no slice of {path}.")
    _require_line_integrals(found.values, path)
    return found


def checked_angles(given: Any, views: int, path: Path) -> Array:
    angles = numbers(given, f"`angles` in {path}")
    if angles.size != views or angles.squeeze().ndim > 1:
        raise UqdiffError(
            f"`angles` in {path} has shape {list(angles.shape)}. Give one for each of the {views} views."
        )
    if views > 2 and np.ptp(angles) < 2 * math.pi + 0.01:
        raise UqdiffError(f"`angles` in {path} span only {np.ptp(angles):.3g}. Give degrees, not radians.")
    return angles.ravel()


def _stack(values: Any, path: Path) -> Array:
    return stack_of(np.asarray(values), path, ("views", "bins"))


def _helsinki(path: Path) -> Sinograms:
    structs = scipy.io.loadmat(path, simplify_cells=True, variable_names=["CtDataFull", "CtDataLimited"])
    struct = structs.get("CtDataFull") or structs["CtDataLimited"]
    values, about = _stack(struct["sinogram"], path), struct["parameters"]
    geometry = {name: float(about[key]) for name, key in _HELSINKI.items()} | {"beam": "fan"}
    return Sinograms(values, checked_angles(about["angles"], values.shape[1], path), geometry=geometry)


def _arrays(path: Path, chosen: slice) -> Sinograms:
    if "sinogram_e4" in read_arrays(path, only=()):  # a Helsinki object, packed into whole numbers
        arrays = read_arrays(path, "sinogram_e4", "angles_deg", "challenge_angles_deg", *_PACKED.values())
        values = _stack(arrays["sinogram_e4"], path) / 1e4
        geometry = {name: float(arrays[key]) for name, key in _PACKED.items()} | {"beam": "fan"}
        angles, arc = (
            checked_angles(arrays["angles_deg"], values.shape[1], path),
            arrays["challenge_angles_deg"],
        )
        return Sinograms(values, angles, geometry=geometry, challenge_angles=arc if arc.size else None)
    arrays = read_arrays(path, "sinogram", optional=["angles", "weights"])
    values, weights = _stack(arrays["sinogram"], path), None
    if "weights" in arrays:
        weights = np.broadcast_to(numbers(arrays["weights"], f"`weights` in {path}"), values.shape)[chosen]
        if weights.min() < 0 or not weights.any((1, 2)).all():
            raise ValueError("its `weights` must not be negative, or all 0")
    stated = checked_angles(arrays["angles"], values.shape[1], path) if "angles" in arrays else None
    return Sinograms(values[chosen], stated, weights)


def _data_exchange(path: Path, chosen: slice) -> Sinograms:
    with open_hdf5(path, "Save or download it again.") as file:
        names = [f"exchange/{name}" for name in ("data", "data_white", "data_dark")]
        if missing := [name for name in names if name not in file]:
            raise ValueError(f"it has no {missing[0]}")
        data, white, dark = (file[name] for name in names)
        if data.ndim != 3 or data.attrs.get("axes", "theta:y:x") not in ("theta:y:x", b"theta:y:x"):
            raise ValueError("exchange/data must be [angles, rows, bins]")
        size = 8 * len(range(data.shape[1])[chosen]) * data.shape[0] * data.shape[2]
        require_small(
            f"The sinogram in {path}", size, MAX_BYTES // 4, "Choose rows with task.rows=[first,last]."
        )
        counts, white, dark = (np.asarray(frames[:, chosen], float) for frames in (data, white, dark))
        theta = file["exchange"].get("theta")
        is_radians = theta is not None and np.array(theta.attrs.get("units", ""), str).item().startswith(
            "rad"
        )
        angles = None if theta is None else np.degrees(theta[()]) if is_radians else theta[()]
    if not np.isfinite(counts).all():
        raise ValueError("exchange/data holds NaN or infinite values")
    counts, white = counts - dark.mean(0), white.mean(0) - dark.mean(0)
    is_live = (counts > 0) & (white > 0)
    if dead := int((~is_live).sum()):
        log.warning("%s: %d values lie at or below the dark frames, and get no weight.", path, dead)
    values = -np.log(np.where(is_live, counts, 1) / np.where(is_live, white, 1)).swapaxes(0, 1)
    angles = None if angles is None else checked_angles(angles, len(counts), path)
    return Sinograms(
        values, angles, is_live.swapaxes(0, 1).astype(float) if dead else None, {"beam": "parallel"}
    )


def _require_line_integrals(values: Array, path: Path) -> None:
    """An object lies mostly in the middle of the detector, where it makes line integrals larger."""
    profile = values.mean((0, 1))
    rim = max(len(profile) // 16, 1)
    is_dark_inside = min(profile[:rim].mean(), profile[-rim:].mean()) > 1.1 * profile.mean() > 0
    if is_dark_inside or values.max() > _LARGEST_INTEGRAL:
        raise UqdiffError(
            f"{path} does not hold line integrals: its values reach {values.max():.3g}, and are "
            f"{'lower' if is_dark_inside else 'high'} behind the object. Save -log(counts / white) as "
            "floats, with the shape [views, bins]."
        )
