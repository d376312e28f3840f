"""CT in a scanner's own units, simulated or measured. docs/scanners.md explains each step."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from uqdiff.domains import CT, Domain, Shape
from uqdiff.noise import Gaussian, Noise, Poisson
from uqdiff.observation import Geometry
from uqdiff.operators.base import LinearOperator, Operator
from uqdiff.operators.ct import FanBeam, ParallelBeam
from uqdiff.operators.projector import MAX_BINS, Array, Projector
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import CountOrZero, NonNegative, Positive, plain, settings
from uqdiff.tasks.base import Acquisition, Slice
from uqdiff.tasks.finer import Finer, on_finer_grid
from uqdiff.tasks.measured_ct import case_of_scan, read_scan

MAX_VIEWS = 4000
_ROUNDING = 0.05


@settings
class PhysicalCT(Acquisition):
    """CT in millimetres, whose measurement is -log of the transmission.

    It also takes the arguments of `Acquisition`. What a measurement's file states overrides them all.

    Args:
        noise: The deviation of Gaussian noise on each value, once the bins are as wide as a pixel. None
            estimates it from a measured scan.
        beam: "parallel", "fan" with a flat detector, or "curved" for a fan with a curved one.
        views: The number of views. Of a measured scan so many are used, at even steps. None uses all.
        arc: The degrees that they cover, or "challenge" for the Helsinki challenge's arc of each object. None
            is half a turn of parallel beams, a whole turn of a fan, or all of a measured scan.
        field_of_view: The side of the image. None takes what a measured scan's detector sees.
        source_mm: The distance from a fan's source to the axis.
        detector_mm: The distance from a fan's source to the detector.
        bins: The number of bins. None covers the image's diagonal.
        bin_mm: The width of a bin. None is a pixel's shadow. Narrower bins are averaged to about that.
        offset: How many bins the shadow of the axis lies beyond the detector's middle, or "find".
        water: The attenuation of water per millimetre, which relates a scan to Hounsfield units.
        attenuation: That of the image value 1. None takes it from `water` and the prior's window.
        photons: The dose, as the mean count in air of a bin that is as wide as a pixel. None has no photons'
            noise.
        air: What a measured scan reads with nothing in the beam.
        hardening: A measured value y stands for the line integral y + hardening * y².
        rows: The first and the last slice to take from a file. None takes all.
        finer: Scans are simulated on a grid that is this many times finer than the prior's.
        is_scaled: Leave it out. It records that `bin_mm` was made up, to bring a scan into the prior's range.
    """

    beam: Literal["parallel", "fan", "curved"] = "parallel"
    views: Annotated[int, Field(ge=1, le=MAX_VIEWS)] | None = None
    arc: Annotated[float, Field(gt=0, le=360)] | Literal["challenge"] | None = None
    field_of_view: Positive | None = None
    source_mm: Positive = 570.0
    detector_mm: Positive = 1040.0
    bins: Annotated[int, Field(ge=1, le=MAX_BINS)] | None = None
    bin_mm: Positive | None = None
    offset: float | Literal["find"] = 0.0
    water: Positive = 0.02
    attenuation: Positive | None = None
    photons: Annotated[float, Field(ge=1)] | None = None
    air: float = 0.0
    hardening: NonNegative = 0.0
    rows: tuple[CountOrZero, CountOrZero] | None = None
    finer: Finer = 2
    is_scaled: bool = False

    def suiting(self, domain: Domain) -> Acquisition:
        if self.attenuation or not isinstance(domain, CT):
            return self
        if domain.window[0] != -1000:
            raise UqdiffError(
                f"The prior's window starts at {domain.window[0]:g} HU. Line integrals need one that starts "
                "at air, so train it with data.window=[-1000,HIGH]."
            )
        return replace(self, attenuation=self.water * domain.physical_scale / 1000)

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
            "attenuation": self.attenuation or 2 * self.water,
        }
        if self.beam == "parallel":
            return ParallelBeam(size, angles.tolist(), **layout)
        layout |= {"source_mm": self.source_mm, "detector_mm": self.detector_mm}
        return FanBeam(size, angles.tolist(), curved=self.beam == "curved", **layout)

    def _angles(self, geometry: Geometry) -> Array:
        if geometry.angles is not None:
            return np.asarray(geometry.angles[geometry.sampled])
        if self.views is None or self.arc == "challenge":
            raise UqdiffError("To simulate a scan, task.views and task.arc must be numbers.")
        return (self.arc or self.turn) * np.arange(self.views) / self.views

    def make_operator(self, shape: Shape, geometry: Geometry) -> LinearOperator:
        projector = self.projector(shape[-1], self._angles(geometry))
        if geometry.weights is None:
            return projector
        return projector.weighted(torch.from_numpy(geometry.weights[geometry.sampled]).flatten().sqrt())

    def make_noise(self, level: float) -> Noise:
        return Poisson(self.photons, level) if self.photons else Gaussian(level)

    def measuring(self, shape: Shape, geometry: Geometry) -> dict[str, Any]:
        is_stated = geometry.angles is not None or self.views is not None
        angles = self._angles(geometry) if is_stated and self.arc != "challenge" else np.zeros(1)
        projector, every = self.projector(shape[-1], angles), super().measuring(shape, geometry)
        about = {
            name: every[name] for name in ("beam", "noise", "photons", "finer", "source_mm", "detector_mm")
        }
        about |= {name: round(value, 4) for name, value in plain(projector.layout).items()}
        if len(angles) == 1:
            return about | {"bins": projector.bins, "views": self.views, "arc": self.arc}
        return about | {"bins": projector.bins, "angles": np.sort(angles).round(1).tolist()}

    def finer_measurement(self, operator: Operator, source: Slice) -> Tensor | None:
        return on_finer_grid(operator, source, self.finer)

    def read(self, path: Path, shape: Shape) -> tuple[Acquisition, list[Slice]]:
        return read_scan(self, path, shape[-1])

    def prepared(self, source: Slice, shape: Shape) -> Slice:
        return case_of_scan(self, source, shape[-1]) if source.raw else source
