"""MRI data sets. Coil maps are slow to make and large to keep, so only a case's slice keeps them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from uqdiff.datamodules.base import LazySlice
from uqdiff.datamodules.patients import PatientDataModule
from uqdiff.datamodules.scans import PreparedScan, Scan
from uqdiff.operators.kspace import Complex, noise_level
from uqdiff.support.errors import UqdiffError
from uqdiff.support.progress import progress
from uqdiff.tasks.base import Slice

Acquire = Callable[[int], PreparedScan]  # gives the slice of that number, with its k-space and maps


@dataclass(frozen=True, kw_only=True)
class Volume(Scan):
    """A scan whose slices can also be read one by one."""

    slices: range
    acquire: Acquire

    @classmethod
    def of(cls, patient: str, source: object, slices: range, acquire: Acquire, **identity: Any) -> "Volume":
        read = partial(_truths, acquire, slices)
        return cls(patient, "", source, read, slices=slices, acquire=acquire, **identity)


def _truths(acquire: Acquire, slices: range) -> PreparedScan:
    parts = map(acquire, progress(slices, "Estimating coil maps", unit="slice", leave=False))
    images, names = zip(*((part.images[0], part.names[0]) for part in parts), strict=True)
    return PreparedScan(np.stack(images), names)


class MultiCoilDataModule(PatientDataModule):
    """Its scans are all `Volume`s."""

    default_task = "mri_x4"

    def candidates(self, scans: Sequence[Scan]) -> list[list[tuple[float, LazySlice]]]:
        volumes = cast(Sequence[Volume], scans)
        return [[(index, partial(self._slice, one, index)) for index in one.slices] for one in volumes]

    def _slice(self, volume: Volume, index: int) -> Slice:
        one = Scan(volume.patient, volume.series, (volume.source, index), partial(volume.acquire, index))
        return self.prepared([one])[0].slice(0)


def prepared_slice(
    name: str, image: Complex, kspace: Complex, maps: Complex, notes: Sequence[str] = ()
) -> PreparedScan:
    """Prepare one slice with its raw data, scaled so that the 0.99 quantile of its magnitude is 1."""
    scale = np.quantile(np.abs(image), 0.99)
    if not scale > 0:
        raise UqdiffError(f"{name} holds no signal. Move the file out of --data.")
    images = (np.stack([image.real, image.imag]) / scale).astype(np.float32)[None]
    return PreparedScan(
        images,
        [name],
        notes=notes,
        kspace=(kspace / scale).astype(np.complex64)[None],
        coil_maps=maps.astype(np.complex64)[None],
        noise=np.array([noise_level(kspace, maps) / scale]),
    )
