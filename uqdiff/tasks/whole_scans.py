"""What a scan with views all round can tell: its image, and the error of a model with coarser pixels."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from uqdiff.operators.projector import Projector
from uqdiff.support.errors import UqdiffError
from uqdiff.tasks.recordings import Mask
from uqdiff.tasks.sinogram_files import Sinograms
from uqdiff.tasks.sinograms import Array, evenly, rebinned

if TYPE_CHECKING:
    from uqdiff.tasks.physical_ct import PhysicalCT

FINER = 4  # a whole scan is reconstructed on a grid that is this much finer than the prior's
_LARGEST_FINE_SIZE = 256  # for the detail; a larger grid needs more views, and minutes for its projector
_CHECKED_VIEWS = 17


def seen_radius(task: "PhysicalCT") -> float:
    """Return the radius round the axis that every view sees."""
    assert task.bins
    assert task.bin_mm
    if (reach := (task.bins / 2 - abs(float(task.offset))) * task.bin_mm) <= 0:
        raise UqdiffError(
            f"task.offset = {task.offset} puts the axis beside the detector's {task.bins} bins."
        )
    slope = reach / task.detector_mm
    gamma = slope if task.beam == "curved" else math.atan(slope)
    return reach if task.beam == "parallel" else task.source_mm * math.sin(gamma)


def reconstructed(task: "PhysicalCT", projector: Projector, values: Array) -> Tensor:
    """Return the FBP [1, 1, size, size] of the projector's views. It is 0 where some of them do not reach."""
    size = projector.size
    image = projector.fbp(torch.from_numpy(rebinned(values, task.bins_per_pixel(size))).reshape(1, -1))
    axis = (np.arange(size) - (size - 1) / 2) * projector.pixel_mm
    return image * torch.from_numpy(np.hypot(axis, axis[:, None]) < seen_radius(task))


def errors_from_detail(task: "PhysicalCT", scan: Sinograms, size: int) -> list[float]:
    """Return, for each slice, the RMS of what the detail within pixels adds to the measured values.

    Least squares cannot see most of this error, since it takes it for a slightly different image. The result
    is 0 for a scan whose bins or views are too sparse to show such detail.
    """
    angles = scan.angles
    assert angles is not None
    factor = min(FINER, task.bins_per_pixel(size), _LARGEST_FINE_SIZE // size)
    directions = np.sort(angles % task.turn)
    widest_gap = np.diff(directions, append=directions[0] + task.turn).max()
    if factor < 2 or widest_gap > 180 / size:
        return [0.0] * len(scan.values)
    every = np.ones(len(angles), bool)
    used = evenly(every, angles, round(task.turn))
    all_round = task.projector(factor * size, angles[used])
    coarse = task.projector(size, angles[evenly(every, angles, _CHECKED_VIEWS)])
    fine, errors = coarse.resized(factor * size), []
    for index, values in enumerate(scan.values):
        if scan.weights is not None:
            values = _bridged(values, scan.weights[index] > 0)
        image = reconstructed(task, all_round, values[used])
        missed = fine.forward(image) - coarse.forward(avg_pool2d(image, factor))
        errors.append(float(missed.square().mean().sqrt()))
    return errors


def _bridged(values: Array, is_valid: Mask) -> Array:
    """Replace the bins without weight by a line between their neighbours."""
    bins, bridged = np.arange(values.shape[1]), np.zeros_like(values)
    for view in np.flatnonzero(is_valid.any(1)):
        bridged[view] = np.interp(bins, bins[is_valid[view]], values[view, is_valid[view]])
    return bridged
