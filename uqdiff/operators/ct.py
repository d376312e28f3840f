"""CT with parallel or with fanning beams."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from uqdiff.operators.projector import Projector, Rays
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import Positive, build, settings


class ParallelBeam(Projector):
    """Parallel-beam CT. A measurement is a flattened sinogram [views, bins] of line integrals.

    x runs to the right and y upwards, from the image's centre. At the angle a, the ray x cos a + y sin a = s
    meets the detector at s. By default lengths are in pixels, and each view sums to the image's sum.

    Args:
        size: The side of the square images, in pixels.
        views: The number of views, spread evenly over 180 degrees, or the angle of each in degrees.
        field_of_view: The side of the images in millimetres. By default a pixel is 1 mm.
        bins: The number of bins. By default they cover the image's diagonal.
        bin_mm: The width of a bin. By default it is that of a pixel.
        offset: How many bins the shadow of the axis lies beyond the detector's middle.
        attenuation: The attenuation per millimetre of the image value 1.
    """

    def __init__(
        self,
        size: int,
        views: int | Sequence[float],
        *,
        field_of_view: float | None = None,
        bins: int | None = None,
        bin_mm: float | None = None,
        offset: float = 0,
        attenuation: float = 1,
    ) -> None:
        field_of_view = size if field_of_view is None else field_of_view
        bin_mm = field_of_view / (size or 1) if bin_mm is None else bin_mm
        if bins is None:
            bins = math.ceil(field_of_view * math.sqrt(2) / bin_mm) if bin_mm > 0 else 1
        lengths = {"field_of_view": field_of_view, "bin_mm": bin_mm}
        super().__init__(size, views, 180, bins, **lengths, offset=offset, attenuation=attenuation)

    def _rays(self, angle: float) -> Rays:
        return Rays(self._centres(angle)[0], angle, 1.0)

    def fbp(self, y: Tensor) -> Tensor:
        """Reconstruct images [B, 1, size, size] from `y` [B, m] by Ram-Lak filtered back-projection."""
        filtered = (y.view(-1, self.views, self.bins) @ self._ramp(y)).flatten(1)
        return math.pi / self.views / (self.layout.attenuation * self.pixel_mm) ** 2 * self.adjoint(filtered)


@settings
class _Fan:
    source_mm: Positive
    detector_mm: Positive
    curved: bool


class FanBeam(Projector):
    """Fan-beam CT. A measurement is a flattened sinogram [views, bins] of line integrals.

    x runs to the right and y upwards, from the image's centre. At the angle a the source lies in the
    direction (sin a, -cos a), and the bins run along (cos a, sin a).

    Args:
        size: The side of the square images, in pixels.
        views: The number of views, spread evenly over 360 degrees, or the angle of each in degrees.
        field_of_view: The side of the images in millimetres.
        source_mm: The distance from the source to the axis.
        detector_mm: The distance from the source to the detector.
        curved: Whether the detector is an arc round the source, and not flat.
        bins: The number of bins. By default they cover the image's diagonal.
        bin_mm: The width of a bin, at the detector. By default it is the shadow of a pixel on the axis.
        offset: How many bins the shadow of the axis lies beyond the detector's middle.
        attenuation: The attenuation per millimetre of the image value 1.
    """

    def __init__(
        self,
        size: int,
        views: int | Sequence[float],
        *,
        field_of_view: float,
        source_mm: float,
        detector_mm: float,
        curved: bool = False,
        bins: int | None = None,
        bin_mm: float | None = None,
        offset: float = 0,
        attenuation: float = 1,
    ) -> None:
        self.fan = build(_Fan, {"source_mm": source_mm, "detector_mm": detector_mm, "curved": curved}, "")
        if not 0 < field_of_view < source_mm <= detector_mm:
            raise UqdiffError(
                f"field_of_view, source_mm and detector_mm must rise in that order, and are "
                f"{field_of_view:g}, {source_mm:g} and {detector_mm:g}. The last is the distance from the "
                "source."
            )
        bin_mm = field_of_view / (size or 1) * detector_mm / source_mm if bin_mm is None else bin_mm
        if bins is None:
            half = math.asin(field_of_view / math.sqrt(2) / source_mm)
            width = 2 * detector_mm * (half if curved else math.tan(half))
            bins = math.ceil(width / bin_mm) if bin_mm > 0 else 1
        lengths = {"field_of_view": field_of_view, "bin_mm": bin_mm}
        super().__init__(size, views, 360, bins, **lengths, offset=offset, attenuation=attenuation)

    def _rays(self, angle: float) -> Rays:
        along, towards = self._centres(angle)
        depth, length = self.fan.source_mm + towards, self.fan.detector_mm
        gamma, distance = np.arctan2(along, depth), np.hypot(along, depth)
        if self.fan.curved:
            return Rays(length * gamma, angle - gamma, length / distance)
        return Rays(length * along / depth, angle - gamma, length * distance / depth**2)

    def fbp(self, y: Tensor) -> Tensor:
        """Reconstruct images [B, 1, size, size] from `y` [B, m] by Ram-Lak filtered back-projection.

        This is Kak and Slaney's formula for a whole turn. A shorter arc gets no Parker weights.
        """
        fan, index, values = self.fan, np.arange(self.bins), y.detach().cpu().double()
        slopes = (index - self._in_bins(np.zeros(1))) * self.layout.bin_mm / fan.detector_mm
        gamma, ramp = slopes if fan.curved else np.arctan(slopes), self._ramp(values).numpy()
        if fan.curved:
            ramp = ramp / np.sinc((gamma[:, None] - gamma) / math.pi) ** 2
        filtered = (values.numpy().reshape(-1, self.views, self.bins) * np.cos(gamma)) @ ramp
        images = np.zeros((len(y), self.size**2))
        for view, angle in enumerate(map(math.radians, self.angles)):
            along, towards = self._centres(angle)
            squared = (fan.source_mm + towards) ** 2 + fan.curved * along**2
            places = self._in_bins(self._rays(angle).place)
            images += [np.interp(places, index, row, 0, 0) / squared for row in filtered[:, view]]
        factor = fan.source_mm * fan.detector_mm / (self.layout.bin_mm * self.layout.attenuation)
        return math.pi / self.views * factor * torch.from_numpy(images).view(-1, *self.shape).to(y)
