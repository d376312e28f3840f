"""MRI data sets. Coil maps are slow to make and large to keep, so only a case's slice keeps them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from uqdiff.datamodules.base import LazyCase
from uqdiff.datamodules.scanned import ScanDataModule
from uqdiff.datamodules.scans import Case, Scan, Slices
from uqdiff.progress import progress


@dataclass(frozen=True)
class Volume:
    """A Scan whose slices are read one by one: `acquire(index)` gives one, with its k-space and maps."""

    patient: str
    series: str
    source: object
    slices: range
    acquire: Callable[[int], Slices]
    part: str | None = None

    def targets(self) -> Slices:
        parts = map(self.acquire, progress(self.slices, "Estimating coil maps", unit="slice", leave=False))
        images, names = zip(*((part.images[0], part.names[0]) for part in parts), strict=True)
        return Slices(np.stack(images), names)


class VolumeDataModule(ScanDataModule):
    @abstractmethod
    def find_volumes(self) -> list[Volume]: ...

    def find_scans(self) -> list[Scan]:
        return [Scan(v.patient, v.series, v.source, v.targets, v.part) for v in self._volumes]

    def candidates(self, scans: Sequence[Scan]) -> list[list[LazyCase]]:
        by_name = {(volume.patient, volume.series): volume for volume in self._volumes}
        volumes = [by_name[scan.patient, scan.series] for scan in scans]
        return [[partial(self._case, volume, index) for index in volume.slices] for volume in volumes]

    @cached_property
    def _volumes(self) -> list[Volume]:
        return self.find_volumes()

    def _case(self, volume: Volume, index: int) -> Case:
        one = Scan(volume.patient, volume.series, (volume.source, index), partial(volume.acquire, index))
        return self.prepared([one])[0].case(0)
