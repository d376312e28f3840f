"""Notice what is plainly wrong with a sinogram [slices, views, bins]: its layout, its sign, or some views."""

from pathlib import Path

import numpy as np
import scipy.stats
from numpy.typing import NDArray

from uqdiff.operators.projector import Array
from uqdiff.support.errors import UqdiffError

_LARGEST_INTEGRAL = 30  # no scanner counts one photon in e^30
_BLANK = 0.1  # of the typical view's peak, below which a view shows no object
_SHUT = 2  # the brightest bins of a view with the shutter shut are e^2 times darker than usual, or more
_FORM = "Save -log(counts / white) as floats, with the shape [views, bins]."


def require_upright(values: Array, path: Path) -> None:
    """All views hold the same object, so their sums are alike. Those of the bins fall towards the ends."""
    by_view, by_bin = values.mean((0, 2)), values.mean((0, 1))
    ends, middle = np.median(by_view[[0, 1, -2, -1]]) if len(by_view) > 3 else np.inf, np.median(by_view)
    of_views, of_bins = (scipy.stats.iqr(means, rng=(15, 85)) for means in (by_view, by_bin))
    if ends < by_view.max() / 2 and of_views > max(0.15 * abs(middle), 4 * of_bins):
        raise UqdiffError(
            f"{path} is transposed: it is [bins, views], as scikit-image's radon gives. {_FORM}"
        )


def require_positive(values: Array, path: Path) -> None:
    if -np.quantile(values, 0.02) > 3 * abs(np.quantile(values, 0.98)) and _is_lower_inside(values):
        raise UqdiffError(
            f"{path} is negated: it holds log(counts / white), which is negative behind the object. {_FORM}"
        )


def require_line_integrals(values: Array, path: Path) -> None:
    """An object lies mostly in the middle of the detector, where it makes line integrals larger."""
    is_dark_inside = values.mean() > 0 and _is_lower_inside(values)
    if is_dark_inside or values.max() > _LARGEST_INTEGRAL:
        raise UqdiffError(
            f"{path} does not hold line integrals: its values reach {values.max():.3g}, and are "
            f"{'lower' if is_dark_inside else 'high'} behind the object. {_FORM}"
        )


def _is_lower_inside(values: Array) -> bool:
    profile = values.mean((0, 1))
    rim = max(len(profile) // 16, 1)
    return bool(min(profile[:rim].mean(), profile[-rim:].mean()) > profile.mean() + 0.1 * abs(profile.mean()))


def bad_views(values: Array, weights: Array | None) -> NDArray[np.bool_]:
    """Mark the views [views] that were dropped, had the shutter shut or have no weight, in any slice."""
    live = np.ma.masked_array(values, False if weights is None else weights == 0)
    peaks, floors = abs(live).max(2).filled(0), live.min(2).filled(np.nan)
    is_blank = peaks < _BLANK * np.median(peaks, axis=1, keepdims=True)
    is_shut = floors > np.nanmedian(floors, axis=1, keepdims=True) + _SHUT
    return np.asarray((is_blank | is_shut | (live.count(2) == 0)).any(0))
