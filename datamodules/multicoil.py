"""MRI data sets. Coil maps are slow to make and large to keep, so only a case's slice keeps them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from uqdiff.datamodules.base import LazySlice
from uqdiff.datamodules.patients import PatientDataModule
from uqdiff.datamodules.scans import PreparedScan, Scan
from uqdiff.operators.kspace import Complex, noise_level
from uqdiff.support.errors import UqdiffError
from uqdiff.support.progress import progress
from uqdiff.tasks.base import Slice

_MOST_THREADS = 8  # each holds about 0.5 GB of a fastMRI slice
Acquire = Callable[[int], PreparedScan]  # gives the slice of that number, with its k-space and maps


@dataclass(frozen=True, kw_only=True)
class Volume(Scan):
    """A scan whose slices can also be read one by one."""

    slices: Sequence[int]
    acquire: Acquire

    @classmethod
    def of(
        cls,
        patient: str,
        source: object,
        slices: Sequence[int],
        acquire: Acquire,
        for_training: Acquire | None = None,
        **identity: Any,
    ) -> "Volume":
        """`for_training` is a quicker way to the same images, where their maps are not kept."""
        read = partial(_truths, for_training or acquire, slices)
        return cls(patient, "", source, read, slices=slices, acquire=acquire, **identity)


def _truths(acquire: Acquire, slices: Sequence[int]) -> PreparedScan:
    def truth(index: int) -> tuple[Any, str, Sequence[str]]:
        one = acquire(index)
        return one.images[0], one.names[0], one.notes

    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as pool:
        parts = progress(pool.map(truth, slices), "Preparing slices", total=len(slices), leave=False)
        images, names, notes = zip(*parts, strict=True)
    doubts = [f"{name}: {own[0]}" for name, own in zip(names, notes, strict=True) if own]
    return PreparedScan(
        np.stack(images), names, notes=[f"{len(doubts)} slices, such as {one}" for one in doubts[:1]]
    )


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
