"""Read a user's multi-coil k-space at the size of the prior, from NumPy's, BART's or ISMRMRD's files.

Zeros in it count as not sampled.
"""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqdiff.observation import Geometry
from uqdiff.operators.coil_maps import espirit, hole_notes, resampled_maps
from uqdiff.operators.kspace import CALIBRATION, Complex, crop, mvue, narrowed, require_centred, unit_maps
from uqdiff.support.arrays import numbers, read_arrays
from uqdiff.support.errors import UqdiffError, imported
from uqdiff.support.files import require_small
from uqdiff.tasks.base import Slice
from uqdiff.tasks.recordings import Mask, held_out_mask, recorded_slice, stack_of

log = logging.getLogger(__name__)

_LEAST_CALIBRATION = 12
_OVERSAMPLED = 1.5  # a field of view that is this much longer along the readout than across it
_STRETCHED = 1.05
Arrays = dict[str, NDArray[Any]]
_OPTIONAL = ("coil_maps", "field_of_view", "noise", "noise_covariance")
_COILS, _SLICES = 3, 13  # among BART's dimensions
_SPOKE = 0.3  # of the highest peak, which the typical line of Cartesian k-space is far below
_NOT_IMAGING = ("NAVIGATION_DATA", "PHASECORR_DATA", "DUMMYSCAN_DATA", "RTFEEDBACK_DATA", "HPFEEDBACK_DATA")
_ONE_EACH = ("kspace_encode_step_2", "contrast", "phase", "repetition", "set")


def read_kspace(path: Path, size: int, held_out: float) -> list[Slice]:
    arrays = read_raw(path)
    stack = stack_of(arrays["kspace"], path, ("coils", "rows", "columns"), np.complex128)
    coils, *sides = stack.shape[1:]
    if min(sides) < size or coils > min(sides):
        raise UqdiffError(
            f"{path} is {[coils, *sides]}. It must be [coils, rows, columns], {size} px or more."
        )
    for kspace in stack:
        if not kspace.any():
            raise UqdiffError(f"{path} holds a slice that is all zeros. Leave it out.")
        require_centred(kspace, path)
    lengths = numbers(arrays.get("field_of_view", sides), f"`field_of_view` in {path}").ravel()
    if lengths.shape != (2,) or lengths.min() <= 0:
        raise UqdiffError(
            f"`field_of_view` in {path} must be two lengths: down the rows and across the columns."
        )
    grid = _grid(path, np.asarray(stack.any(1)), lengths, size)
    if grid != sides:
        log.info("Keeping the central %d x %d samples of k-space, for the size of the prior.", *grid)
    given = (
        _given_maps(path, arrays["coil_maps"], stack, grid) if "coil_maps" in arrays else [None] * len(stack)
    )
    log.info(
        "The maps and Run.samples are in the units of %s. The summary, the figures and task.noise are for an "
        "image whose bright parts are 1; the summary's `scale` is the factor.",
        path,
    )
    whitening = _whitening(path, arrays, coils)
    return [
        _slice(path, index, kspace, grid, maps, held_out, whitening)
        for index, (kspace, maps) in enumerate(zip(stack, given, strict=True))
    ]


def _grid(path: Path, measured: Mask, lengths: NDArray[Any], size: int) -> list[int]:
    """Return the rows and columns of k-space to keep. Along an oversampled readout they exceed `size`."""
    grid, axis, ratio = [size, size], int(lengths.argmax()), lengths.max() / lengths.min()
    assumption = "That is for square pixels, unless the file gives its `field_of_view`."
    longer = round(size * ratio)
    if ratio >= _OVERSAMPLED and longer <= measured.shape[1 + axis]:
        grid[axis] = longer
        kept = crop(measured, *grid)
        if (kept == kept.any(1 + axis, keepdims=True)).all():  # its lines are measured whole or not at all
            log.info("Removing the readout's %.2f-fold oversampling from %s. %s", ratio, path, assumption)
            return grid
    if ratio > _STRETCHED:
        log.warning(
            "The image of %s is %.2f times as long as it is wide, and is squeezed into a square. %s",
            *(path, ratio, assumption),
        )
    return [size, size]


def _given_maps(path: Path, given: NDArray[Any], stack: Complex, grid: list[int]) -> Any:
    """Return the file's maps on `grid`, for each slice. They may be on the file's own grid."""
    maps = numbers(given, f"`coil_maps` in {path}", np.complex128)
    slices, coils, *sides = stack.shape
    if maps.shape[:-2] not in ((coils,), (slices, coils)) or list(maps.shape[-2:]) not in (sides, grid):
        raise UqdiffError(f"`coil_maps` in {path} must be {[coils, *sides]}, not {list(maps.shape)}.")
    return np.broadcast_to(resampled_maps(maps, *grid), (slices, coils, *grid))


def _whitening(path: Path, arrays: Arrays, coils: int) -> Complex | None:
    """Return the mixture of the coils whose noise is independent, and has their mean variance in each."""
    if not (names := [name for name in ("noise", "noise_covariance") if name in arrays]):
        return None
    given = numbers(arrays[names[0]], f"`{names[0]}` in {path}", np.complex128)
    is_scan = names == ["noise"] and given.ndim == 2 and len(given) == coils and given.shape[1] >= 10 * coils
    if not (is_scan or (names == ["noise_covariance"] and given.shape == (coils, coils))):
        raise UqdiffError(
            f"{path} must have either `noise` [{coils}, samples] with {10 * coils} samples or more, or "
            f"`noise_covariance` [{coils}, {coils}]. Its `{names[0]}` is {list(given.shape)}."
        )
    covariance = np.cov(given).reshape(coils, coils) if is_scan else given
    covariance = covariance / (covariance.trace().real / coils or 1)
    if (
        not np.allclose(covariance, covariance.conj().T, atol=1e-4)
        or np.linalg.eigvalsh(covariance)[0] < 1e-6
    ):
        raise UqdiffError(
            f"The noise covariance of {path} is not Hermitian and positive. Leave out dead coils."
        )
    log.info("Whitening the noise of the %d coils.", coils)
    return np.asarray(np.linalg.inv(np.linalg.cholesky(covariance)))


def _slice(
    path: Path,
    index: int,
    raw: Complex,
    grid: list[int],
    given: Complex | None,
    held_out: float,
    whitening: Complex | None,
) -> Slice:
    """Scale k-space so that the 0.99 quantile of the image's magnitude is about 1."""
    kspace, size = crop(raw, *grid), min(grid)
    measured = crop(np.asarray(kspace.any(0)), size, size)
    sides = range(1, min(CALIBRATION, size) + 1)
    centre = max((side for side in sides if crop(measured, side, side).all()), default=0)
    maps, gain = _coil_maps(path, kspace, given, centre)
    if max(grid) > size:  # only now, since maps cannot be estimated on an image that crosses its edges
        kspace, maps = narrowed(kspace, size, axis=grid.index(max(grid)) - 2), crop(maps, size, size)
    brightness = np.quantile(np.abs(mvue(kspace, maps)), 0.99)
    if not brightness > 0:
        raise UqdiffError(f"The coil maps of {path} are 0 wherever it has signal. Give other `coil_maps`.")
    spare = measured.copy()  # the samples that the maps were made from are never held out
    crop(spare, centre, centre)[:] = False
    whole_columns = bool((measured == measured[0]).all())
    units = spare.all(0) if whole_columns else spare
    held = np.zeros_like(units)
    held[units] = held_out_mask(int(units.sum()), held_out)
    held = np.broadcast_to(held, measured.shape).copy()
    # An orthonormal transform spreads the same energy over fewer pixels once k-space is cropped.
    scale = brightness * math.sqrt(math.prod(grid) / raw[0].size) / gain
    if whitening is not None:  # on both sides of y = F(S x), so that the image stays the same
        kspace, maps = np.tensordot(whitening, kspace, 1), np.tensordot(whitening, maps, 1)
    geometry = Geometry(measured & ~held, held, coil_maps=maps.astype(np.complex64), scale=np.array(scale))
    return recorded_slice(path, index, kspace / brightness, geometry, axis=1)


def _coil_maps(path: Path, kspace: Complex, given: Complex | None, centre: int) -> tuple[Complex, float]:
    """Return unit maps, and the root sum of squares that the given ones had.

    Without given ones, they are estimated from the fully sampled square of side `centre`.
    """
    if given is None and centre < _LEAST_CALIBRATION:
        raise UqdiffError(
            f"The fully sampled centre of {path} is {centre} samples wide, and coil maps need "
            f"{_LEAST_CALIBRATION}. Save it as .npz, with `kspace` and your own `coil_maps`."
        )
    if given is None:
        (maps, notes), gain = espirit(kspace, centre), 1.0
    else:
        if not given.any():
            raise UqdiffError(f"`coil_maps` in {path} are all zeros. Leave them out to have them estimated.")
        maps = unit_maps(given)
        notes = hole_notes(kspace, maps, centre) if centre >= _LEAST_CALIBRATION else []
        low, gain, high = np.quantile(np.linalg.norm(given, axis=0)[given.any(0)], [0.05, 0.5, 0.95])
        if high > _STRETCHED * low:
            notes.append("the coil maps' root sum of squares varies, and the image is shaded by it")
        gain = 1.0 if math.isclose(gain, 1, rel_tol=1e-4) else float(gain)
    for note in notes:
        log.warning("%s: %s.", path, note)
    return maps, gain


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
        require_small(data, size := 8 * math.prod(sides))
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
        require_small(path, path.stat().st_size)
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
    require_small(f"A k-space of {list(shape)}", 8 * math.prod(shape))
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
