"""Put a data set's patients into the scanner that made a user's measurement. That is `--like`."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import affine_transform
from skimage.transform import downscale_local_mean

from uqdiff.regions import Location
from uqdiff.support.settings import MAX_SIZE
from uqdiff.tasks.base import Slice
from uqdiff.tasks.cases import CaseBuilder
from uqdiff.tasks.ct.acquisition import PhysicalCT

log = logging.getLogger(__name__)

_SAME_FIELD, _MOST_ZOOM = 1.01, 2  # as ratios of a patient's field of view and the scanner's


class Scanner:
    """The `recorded` slices of a file lend the cases their views, weights, coils and noise, in turn."""

    def __init__(self, builder: CaseBuilder, recorded: Sequence[Slice]) -> None:
        self._builder, self._recorded = builder, recorded
        self._noise: dict[int, float] = {}
        self._has_warned = False

    def scanned(self, load: Callable[[], Slice], index: int) -> Slice:
        """Return a data set's slice without any measurement of its own, ready to be simulated."""
        source, task, number = load(), self._builder.acquisition, index % len(self._recorded)
        if source.raw:
            source = task.prepared(source, self._builder.shape)
        if isinstance(task, PhysicalCT) and not task.is_scaled:
            source = self._in_field(source, task.side_mm)
        geometry = replace(self._recorded[number].geometry, scale=None)
        unmeasured: dict[str, Any] = dict.fromkeys(("measurement", "held_out_measurement", "kspace", "noise"))
        if task.noise is None:
            unmeasured["noise"] = np.asarray(self._noise_of(number))
        return replace(source, geometry=geometry, raw={}, **unmeasured)

    def _noise_of(self, number: int) -> float:
        """It is rounded, since it enters the run's identity and an estimate depends on the CPU."""
        if number not in self._noise:
            self._noise[number] = float(f"{self._builder.own_noise(self._recorded[number]):.3g}")
        return self._noise[number]

    def _in_field(self, source: Slice, side_mm: float) -> Slice:
        """Crop or pad the image to the scanner's field of view, so that the patient keeps their size."""
        if source.location is None or source.truth is None:
            return source
        size = source.truth.shape[-1]
        zoom = float(source.location.grid.spacing[1]) * size / side_mm
        if not 1 / _MOST_ZOOM <= zoom <= _MOST_ZOOM and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The scanner sees %.0f mm, and the images of %s are %.0f mm wide, so they are scaled to fit. "
                "A calibration holds only for objects like those that it is fitted on.",
                *(side_mm, source.patient, zoom * side_mm),
            )
        if not math.log(_SAME_FIELD) < abs(math.log(zoom)) <= math.log(_MOST_ZOOM):
            return source
        at_size = source.at_size and partial(_zoomed_at_size, source.at_size, zoom)
        if at_size and 2 * size <= MAX_SIZE:  # interpolating the coarse image would blur it
            truth = downscale_local_mean(at_size(2 * size), (1, 2, 2))
        else:
            truth = _zoomed(source.truth[0], zoom, 3)[None]
        edges = (size / 2 + zoom * (np.reshape(source.boxes, (-1, 4)) - size / 2)).round().clip(0, size)
        regions = [replace(region, weights=_zoomed(region.weights, zoom, 1)) for region in source.regions]
        return replace(
            source,
            truth=truth.round(4).astype(np.float32),
            at_size=at_size,
            boxes=[(x0, y0, x1, y1) for x0, y0, x1, y1 in edges.astype(int).tolist() if x0 < x1 and y0 < y1],
            regions=[region for region in regions if region.size > 0],
            location=_zoomed_location(source.location, zoom),
        )


def _zoomed(image: NDArray[Any], zoom: float, order: int) -> NDArray[Any]:
    """Enlarge an image [H, W] about its centre, with a spline of the given order."""
    offset = (len(image) - 1) / 2 * (1 - 1 / zoom)
    return np.asarray(
        affine_transform(image, np.eye(2) / zoom, offset, order=order, mode="grid-constant").clip(0, 1)
    )


def _zoomed_at_size(at_size: Callable[[int], NDArray[Any]], zoom: float, size: int) -> NDArray[np.float32]:
    return _zoomed(at_size(size)[0], zoom, 3)[None]


def _zoomed_location(location: Location, zoom: float) -> Location:
    grid = location.grid
    origin = grid.points((np.array(grid.shape) - 1) / 2 * (1 - 1 / zoom)).tolist()
    down, across = (grid.axes / zoom).tolist()
    return replace(location, grid=replace(grid, origin=origin, across=across, down=down))
