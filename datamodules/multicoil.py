"""MRI data sets. Coil maps are slow to make and large to keep, so only a case's slice keeps them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from uqdiff.datamodules.base import LazySlice
from uqdiff.datamodules.patients import PatientDataModule
from uqdiff.datamodules.scans import PreparedScan, Scan
from uqdiff.operators.kspace import Complex, noise_level
from uqdiff.support.errors import UqdiffError
from uqdiff.support.progress import progress
from uqdiff.tasks.base import Slice


@dataclass(frozen=True)
class Volume:
    """A Scan whose slices are read one by one: `acquire(index)` gives one, with its k-space and maps."""

    patient: str
    series: str
    source: object
    slices: range
    acquire: Callable[[int], PreparedScan]
    part: str | None = None

    def targets(self) -> PreparedScan:
        parts = map(self.acquire, progress(self.slices, "Estimating coil maps", unit="slice", leave=False))
        images, names = zip(*((part.images[0], part.names[0]) for part in parts), strict=True)
        return PreparedScan(np.stack(images), names)


class MultiCoilDataModule(PatientDataModule):
    default_task = "mri_x4"

    @abstractmethod
    def find_volumes(self) -> list[Volume]: ...

    def find_scans(self) -> list[Scan]:
        return [Scan(v.patient, v.series, v.source, v.targets, v.part) for v in self._volumes]

    def candidates(self, scans: Sequence[Scan]) -> list[list[LazySlice]]:
        by_name = {(volume.patient, volume.series): volume for volume in self._volumes}
        volumes = [by_name[scan.patient, scan.series] for scan in scans]
        return [[partial(self._slice, volume, index) for index in volume.slices] for volume in volumes]

    @cached_property
    def _volumes(self) -> list[Volume]:
        return self.find_volumes()

    def _slice(self, volume: Volume, index: int) -> Slice:
        one = Scan(volume.patient, volume.series, (volume.source, index), partial(volume.acquire, index))
        return self.prepared([one])[0].slice(0)


def prepared_slice(name: str, image: Complex, kspace: Complex, maps: Complex) -> PreparedScan:
    """Prepare one slice with its raw data, scaled so that the 0.99 quantile of its magnitude is 1."""
    scale = np.quantile(np.abs(image), 0.99)
    if not scale > 0:
        raise UqdiffError(f"{name} holds no signal. Move the file out of --data.")
    images = (np.stack([image.real, image.imag]) / scale).astype(np.float32)[None]
    return PreparedScan(
        images,
        [name],
        kspace=(kspace / scale).astype(np.complex64)[None],
        coil_maps=maps.astype(np.complex64)[None],
        noise=np.array([noise_level(kspace, maps) / scale]),
    )
