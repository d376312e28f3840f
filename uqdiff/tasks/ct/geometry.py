"""Where a CT scanner's source and detector lie, and the projector that follows from that."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch

from uqdiff.operators.base import LinearOperator
from uqdiff.operators.ct import FanBeam, ParallelBeam
from uqdiff.operators.projector import Array, Projector
from uqdiff.support.errors import UqdiffError

_ROUNDING = 0.05


@dataclass(frozen=True)
class ScanGeometry:
    """The settings of `PhysicalCT` that decide its rays. Its docstring explains them."""

    beam: Literal["parallel", "fan", "curved"]
    field_of_view: float | None
    source_mm: float
    detector_mm: float
    bins: int | None
    bin_mm: float | None
    offset: float | Literal["find"]
    attenuation: float

    @property
    def turn(self) -> float:
        """The degrees after which the views repeat."""
        return 180 if self.beam == "parallel" else 360

    def bins_per_pixel(self, size: int) -> int:
        """Return how many of the detector's bins are averaged for images of `size` pixels."""
        if not (self.bin_mm and self.field_of_view):
            return 1
        zoom = 1 if self.beam == "parallel" else self.detector_mm / self.source_mm
        group = math.floor(zoom * self.field_of_view / size / self.bin_mm + _ROUNDING)
        return min(max(group, 1), self.bins or group or 1)

    def projector(self, size: int, angles: Array) -> Projector:
        """Return the forward model on the averaged bins."""
        if self.field_of_view is None or self.offset == "find":
            raise UqdiffError(
                "Give --measurement, or set task.field_of_view and task.offset to simulate a scan."
            )
        group = self.bins_per_pixel(size)
        dropped = (self.bins or 0) % group  # at the end, which moves the detector's middle
        layout: dict[str, Any] = {
            "field_of_view": self.field_of_view,
            "bins": self.bins and self.bins // group,
            "bin_mm": self.bin_mm and self.bin_mm * group,
            "offset": (self.offset + dropped / 2) / group,
            "attenuation": self.attenuation,
        }
        if self.beam == "parallel":
            return ParallelBeam(size, angles.tolist(), **layout)
        layout |= {"source_mm": self.source_mm, "detector_mm": self.detector_mm}
        return FanBeam(size, angles.tolist(), curved=self.beam == "curved", **layout)

    def operator(self, size: int, angles: Array, weights: Array | None) -> LinearOperator:
        """Return the projector, with each bin multiplied by the root of its weight [views, bins]."""
        projector = self.projector(size, angles)
        return (
            projector if weights is None else projector.weighted(torch.from_numpy(weights).flatten().sqrt())
        )

    @property
    def seen_radius(self) -> float:
        """The radius round the axis that every view sees."""
        assert self.bins
        assert self.bin_mm
        if (reach := (self.bins / 2 - abs(float(self.offset))) * self.bin_mm) <= 0:
            raise UqdiffError(
                f"task.offset = {self.offset} puts the axis beside the detector's {self.bins} bins."
            )
        slope = reach / self.detector_mm
        gamma = slope if self.beam == "curved" else math.atan(slope)
        return reach if self.beam == "parallel" else self.source_mm * math.sin(gamma)
