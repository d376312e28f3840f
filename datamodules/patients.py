"""Data sets made of scans: split by patient, prepared one scan at a time, and read from the cache."""

import logging
from abc import abstractmethod
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqdiff.datamodules.base import ImageDataModule, LazySlice
from uqdiff.datamodules.batches import Images
from uqdiff.datamodules.cache import CachedScan, cached
from uqdiff.datamodules.scans import Scan, Skipped
from uqdiff.datamodules.splits import Split, by_hash, split_patients, spread_in_stages, unseen_patients
from uqdiff.priors.prior import Patients
from uqdiff.support.errors import UqdiffError
from uqdiff.support.progress import progress
from uqdiff.support.settings import identifying

log = logging.getLogger(__name__)


class CachedImages(Images):
    def __init__(self, scans: Sequence[CachedScan]) -> None:
        self.scans = scans
        self._starts = [0, *accumulate(scan.length for scan in scans)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, indices: Sequence[int]) -> Tensor:
        places = [(bisect_right(self._starts, index) - 1, index) for index in indices]
        return torch.from_numpy(np.stack([self.scans[s].image(i - self._starts[s]) for s, i in places]))


class PatientDataModule(ImageDataModule):
    """Only the scans that a command uses are prepared, and only one is in memory at a time."""

    @cached_property
    def skipped(self) -> Skipped:
        return Skipped()

    @abstractmethod
    def find_scans(self) -> list[Scan]:
        """List the scans without reading their pixels, noting what is left out in `skipped`."""

    @cached_property
    def scans(self) -> list[Scan]:
        found: dict[tuple[str, str], Scan] = {}
        for scan in sorted(
            self.find_scans(), key=lambda scan: (scan.patient, scan.series, scan.part != "train")
        ):
            if found.setdefault((scan.patient, scan.series), scan) is not scan:
                self.skipped.add("copies of a scan")
        scans = list(found.values())
        if not scans:
            reason = f"skipped {self.skipped}" if self.skipped else "it is empty"
            raise UqdiffError(f"{self.root} holds no {self.title} ({reason}). Check --data.")
        if not self.synthetic:
            patients = len({scan.patient for scan in scans})
            log.info(
                "Found %d scans of %d patients; skipped %s.", len(scans), patients, self.skipped or "nothing"
            )
        return scans

    @cached_property
    def split(self) -> Split:
        return split_patients((scan.patient, scan.part) for scan in self.scans)

    @cached_property
    def training_set(self) -> Images:
        return CachedImages(self.prepared(self.scans_of(self.split.training)))

    @cached_property
    def validation_set(self) -> Images:
        return CachedImages(self.prepared(self.scans_of(self.split.validation)))

    def slices(self, counts: Sequence[int], seen: Patients, part: str, seed: int) -> list[LazySlice]:
        """The slices are spread across the patients, and evenly through each one's scans."""
        count = counts[-1]
        if part == "validation":
            if not (patients := {scan.patient for scan in self.scans} & set(seen["validation"])):
                raise UqdiffError(
                    f"None of the prior's validation patients is in {self.source}. Check --data."
                )
        elif not (patients := unseen_patients(((scan.patient, scan.part) for scan in self.scans), seen)):
            raise UqdiffError(
                f"The prior was trained or validated on every patient in {self.source}. "
                "Give --data patients that it has not seen."
            )
        chosen = by_hash(patients)[:count]
        scans, offered = self.scans_of(chosen), defaultdict[str, list[Any]](list)
        for scan, cases in zip(scans, self.candidates(scans), strict=True):
            offered[scan.patient] += cases
        lengths = [len(offered[patient]) for patient in chosen]
        if sum(lengths) < count:
            raise UqdiffError(f"--cases is {count}, but the data has only {sum(lengths)} that can be used.")
        return [offered[chosen[who]][index] for who, index in spread_in_stages(lengths, counts)]

    def candidates(self, scans: Sequence[Scan]) -> list[list[LazySlice]]:
        """List the slices of each scan that could be cases."""
        return [[partial(scan.slice, index) for index in range(scan.length)] for scan in self.prepared(scans)]

    def scans_of(self, patients: Collection[str]) -> list[Scan]:
        wanted = set(patients)
        return [scan for scan in self.scans if scan.patient in wanted]

    def prepared(self, scans: Sequence[Scan]) -> list[CachedScan]:
        key = (self.size, identifying(self.domain))
        return [
            cached(scan, key)
            for scan in progress(scans, "Preparing scans", unit="scan", disable=len(scans) < 2)
        ]
