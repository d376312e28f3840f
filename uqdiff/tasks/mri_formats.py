"""Read raw Cartesian MRI from BART's and ISMRMRD's files, into the arrays that an `.npz` file would hold."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqdiff.operators.kspace import Complex
from uqdiff.support.arrays import MAX_BYTES, read_arrays
from uqdiff.support.errors import UqdiffError
from uqdiff.support.extras import imported

log = logging.getLogger(__name__)

Arrays = dict[str, NDArray[Any]]
_OPTIONAL = ("coil_maps", "field_of_view", "noise", "noise_covariance")
_COILS, _SLICES = 3, 13  # among BART's dimensions
_SPOKE = 0.3  # of the highest peak, which the typical line of Cartesian k-space is far below
_NOT_IMAGING = ("NAVIGATION_DATA", "PHASECORR_DATA", "DUMMYSCAN_DATA", "RTFEEDBACK_DATA", "HPFEEDBACK_DATA")
_ONE_EACH = ("kspace_encode_step_2", "contrast", "phase", "repetition", "set")


def read_raw(path: Path) -> Arrays:
    """Return `kspace` [slices, coils, rows, columns], and whichever of `_OPTIONAL` the file has."""
    if path.suffix.lower() in (".cfl", ".hdr"):
        return _bart(path)
    if path.suffix.lower() in (".h5", ".hdf5", ".mrd"):
        return _ismrmrd(path)
    return read_arrays(path, "kspace", optional=_OPTIONAL)


def _bart(path: Path) -> Arrays:
    """The maps and a noise scan are taken from NAME_maps.cfl and NAME_noise.cfl, if they lie beside it."""
    arrays = {"kspace": _as_slices(_read_cfl(path), path)}
    lines = np.linalg.norm(arrays["kspace"][0], axis=0)
    for peaks in (lines.max(0), lines.max(1)):
        if np.median(peaks[peaks > 0]) > _SPOKE * peaks.max() > 0:
            raise UqdiffError(
                f"{path} seems to be non-Cartesian: most of its lines pass through the centre of k-space, as "
                "radial and spiral ones do. Only Cartesian scans can be read."
            )
    if (maps := path.with_name(f"{path.stem}_maps.cfl")).is_file():
        log.info("Taking the coil maps from %s.", maps)
        arrays["coil_maps"] = _as_slices(_read_cfl(maps), maps)
    if (noise := path.with_name(f"{path.stem}_noise.cfl")).is_file():
        log.info("Taking the noise scan from %s.", noise)
        by_coil = np.moveaxis(_read_cfl(noise), _COILS, 0)
        arrays["noise"] = by_coil.reshape(len(by_coil), -1)
    return arrays


def _read_cfl(path: Path) -> Complex:
    header, data = path.with_suffix(".hdr"), path.with_suffix(".cfl")
    try:
        lines = header.read_text(encoding="utf-8").splitlines()
        sides = [*map(int, lines[lines.index("# Dimensions") + 1].split())]
        if (size := 8 * math.prod(sides)) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 30} GiB")
        if size != data.stat().st_size:
            raise ValueError(f"its header calls for {size} bytes, and it has {data.stat().st_size}")
    except (OSError, ValueError, IndexError) as error:
        raise UqdiffError(f"Cannot read the BART files {header} and {data}: {error}.") from None
    return np.fromfile(data, "<c8").reshape([*sides, *[1] * (_SLICES + 1 - len(sides))], order="F")


def _as_slices(values: Complex, path: Path) -> Complex:
    plane = [axis for axis in range(_COILS) if values.shape[axis] > 1]
    kept = [_SLICES, _COILS, *plane]
    if len(plane) != 2 or math.prod(values.shape[axis] for axis in kept) != values.size:
        raise UqdiffError(
            f"{path} has the dimensions {list(values.shape)}. It must have two of the first three, then the "
            f"coils, and any slices in dimension {_SLICES}. Cut a 3D scan or a second set of maps "
            "with `bart slice`."
        )
    ordered = np.moveaxis(values, kept, range(len(kept)))
    return ordered.reshape(ordered.shape[: len(kept)])


def _ismrmrd(path: Path) -> Arrays:
    ismrmrd = imported("ismrmrd", "Reading ISMRMRD files", "mri")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 30} GiB")
        with ismrmrd.File(str(path), "r") as file:
            if not (names := [*file.find_data()]):
                raise ValueError("it holds no acquisitions. fastMRI's files go to --data")
            encoding, readouts = file[names[0]].header.encoding[0], file[names[0]].acquisitions[:]
        if (kind := encoding.trajectory.value) != "cartesian":
            raise ValueError(f"its trajectory is {kind}, and only Cartesian scans can be read")

        def flagged(readout: Any, *flags: str) -> bool:
            return any(readout.is_flag_set(getattr(ismrmrd, f"ACQ_IS_{flag}")) for flag in flags)

        mode = getattr(getattr(encoding.parallelImaging, "calibrationMode", None), "value", None)
        # A separate calibration scan has another contrast, so it is no part of this image.
        others = (*_NOT_IMAGING, "NOISE_MEASUREMENT", *["PARALLEL_CALIBRATION"] * (mode == "separate"))
        noise = [readout.data for readout in readouts if flagged(readout, "NOISE_MEASUREMENT")]
        kspace = _placed([readout for readout in readouts if not flagged(readout, *others)], encoding)
    except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise UqdiffError(f"Cannot read {path} as ISMRMRD: {str(error).rstrip('.')}.") from None
    lengths = encoding.encodedSpace.fieldOfView_mm
    arrays = {"kspace": kspace, "field_of_view": np.array([lengths.x, lengths.y])}
    return arrays | ({"noise": np.concatenate(noise, axis=1)} if noise else {})


def _placed(readouts: list[Any], encoding: Any) -> Complex:
    """Put each readout in its column, with zero frequency at the centre. Repeats are averaged."""
    for counter in _ONE_EACH:
        if len({getattr(readout.idx, counter) for readout in readouts}) > 1:
            raise ValueError(f"it has several values of {counter}, and only one 2D image a slice can be read")
    size, limits = encoding.encodedSpace.matrixSize, encoding.encodingLimits.kspace_encoding_step_1
    slices = sorted({readout.idx.slice for readout in readouts})
    shape = (len(slices), readouts[0].active_channels, size.x, size.y)
    if 8 * math.prod(shape) > MAX_BYTES:
        raise ValueError(f"its k-space of {list(shape)} is larger than the limit of {MAX_BYTES >> 30} GiB")
    sums, counts = np.zeros(shape, np.complex64), np.zeros((len(slices), 1, size.x, size.y), np.float32)
    for readout in readouts:
        samples = np.arange(readout.discard_pre, readout.number_of_samples - readout.discard_post)
        rows = samples + size.x // 2 - (readout.center_sample or readout.number_of_samples // 2)
        column = readout.idx.kspace_encode_step_1 + (size.y // 2 - limits.center if limits else 0)
        if min(rows[0], column) < 0 or rows[-1] >= size.x or column >= size.y:
            raise ValueError(f"a readout lies outside its encoded size of {size.x} x {size.y}")
        sums[slices.index(readout.idx.slice), :, :, column][:, rows] += readout.data[:, samples]
        counts[slices.index(readout.idx.slice), 0, rows, column] += 1
    return np.asarray(sums / counts.clip(min=1))
