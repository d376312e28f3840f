"""Find the axis of rotation in a sinogram, in two ways that check each other."""

import numpy as np

from uqdiff.support.errors import UqdiffError
from uqdiff.tasks.ct.files import Array, Sinograms, bridged

_CURE = "Give task.offset in bins."
_MOST_AT_EDGE = 0.1  # of a view's peak; with more, the object runs off the detector
_MOST_WOBBLE = 0.03  # of the detector's width, by which the centres of mass may miss a sine
_OPPOSITE = 2.05  # degrees by which two views may fall short of facing each other
_LEAST_OVERLAP = 0.15  # of the detector
_MOST_MISMATCH = 0.05  # of the variance of a view and its mirrored opposite


def find_offset(scan: Sinograms, turn: float) -> float:
    """Return how many bins the axis lies beyond the detector's middle. Views repeat after `turn` degrees."""
    angles = scan.angles
    assert angles is not None
    if np.ptp(angles) < 0.85 * turn:
        raise UqdiffError(f"To find the axis takes views over {0.85 * turn:g} degrees. {_CURE}")
    weights = np.ones_like(scan.values) if scan.weights is None else scan.weights
    values = sum(map(bridged, scan.values, weights > 0), np.zeros_like(scan.values[0]))
    by_mass = _by_centres_of_mass(values, angles)
    by_mirror = _by_mirroring(values, angles) if turn == 180 else None
    tolerance = max(1, values.shape[1] / 200)
    if by_mass is not None and (by_mirror is None or abs(by_mass - by_mirror) < tolerance):
        return round(by_mass, 2)
    if by_mirror is None:
        raise UqdiffError(
            "The axis cannot be found: the object runs off the detector or moves, or air does not read 0 "
            f"(task.air), and no two parallel views mirror each other. {_CURE}"
        )
    return round(by_mirror, 2)


def _by_centres_of_mass(values: Array, angles: Array) -> float | None:
    """The object's centre of mass swings about the axis as a sine. That needs all of it in every view."""
    bins, masses, radians = values.shape[1], values.sum(1), np.radians(angles)
    at_edge = np.quantile(abs(values[:, [0, -1]]), 0.9, axis=0).max()
    if masses.min() <= 0 or at_edge > _MOST_AT_EDGE * values.max():
        return None
    centres = values @ np.arange(bins) / masses
    terms = np.stack([np.ones_like(radians), np.cos(radians), np.sin(radians)], 1)
    fit = np.linalg.lstsq(terms, centres)[0]
    return float(fit[0]) - (bins - 1) / 2 if np.std(centres - terms @ fit) < _MOST_WOBBLE * bins else None


def _by_mirroring(values: Array, angles: Array) -> float | None:
    """A parallel view is the mirror image of its opposite about the axis, wherever both are on the
    detector."""
    gaps = abs((angles[:, None] - angles) % 360 - 180)
    if not len(facing := np.flatnonzero(gaps.min(1) <= min(gaps.min() + 0.01, _OPPOSITE))):
        return None
    facing = facing[:: max(len(facing) // 32, 1)]
    views, mirrored, bins = values[facing], values[gaps[facing].argmin(1), ::-1], values.shape[1]
    shifts = np.arange(-(reach := int((1 - _LEAST_OVERLAP) * bins)), reach + 1)
    mismatches = []
    for shift in shifts:  # a shift of the mirror image by 2 t means an offset of t
        own = views[:, max(shift, 0) : bins + min(shift, 0)]
        other = mirrored[:, max(-shift, 0) : bins - max(shift, 0)]
        mismatches.append(np.mean((own - other) ** 2) / (own.var() + other.var() + 1e-4 * values.var()))
        mismatches[-1] += own.var() < 1e-3 * values.var()  # air matches air at any shift
    best = int(np.argmin(mismatches))
    if mismatches[best] > _MOST_MISMATCH or best in (0, len(shifts) - 1):
        return None
    before, least, after = mismatches[best - 1 : best + 2]
    return float(shifts[best] + (before - after) / (2 * (before - 2 * least + after))) / 2
