"""The DataModule that every data set extends: scans in, training batches and cases out."""

import logging
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from uqdiff.datamodules.batches import StepBatches
from uqdiff.datamodules.scans import CachedScan, Case, Scan, cached
from uqdiff.datamodules.splits import Split, by_hash, split_patients, spread
from uqdiff.errors import UqdiffError
from uqdiff.settings import plain

log = logging.getLogger(__name__)


class SliceDataset(Dataset[Tensor]):
    """The slices of several scans, read from the cache one at a time."""

    def __init__(self, scans: Sequence[CachedScan]) -> None:
        self.scans = scans
        self._starts = [0, *accumulate(scan.length for scan in scans)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Tensor:
        scan, at = self._locate(index)
        return torch.from_numpy(scan.image(at))

    def case(self, index: int) -> Case:
        scan, at = self._locate(index)
        return scan.case(at)

    def evenly(self, limit: int) -> Tensor:
        """At most `limit` evenly spaced images, stacked."""
        return torch.stack([self[index] for _, index in spread([len(self)], limit)])

    def _locate(self, index: int) -> tuple[CachedScan, int]:
        which = bisect_right(self._starts, index) - 1
        return self.scans[which], index - self._starts[which]


class ScanDataModule(LightningDataModule, ABC):
    """A data set of scans, split by patient. Images are in the data's own units.

    Only the scans that a command uses are prepared, and only one is in memory at a time.
    """

    title: ClassVar[str]  # what the folder should hold, for messages
    synthetic: ClassVar[bool] = False

    def __init__(self, root: Path | None, size: int, settings: Any) -> None:
        super().__init__()
        self.root, self.size, self.settings = root, size, settings
        self.skipped: Counter[str] = Counter()
        self.batches: StepBatches | None = None

    @property
    def source(self) -> str:
        return f"built-in {self.title} (synthetic)" if self.synthetic else str(self.root)

    @abstractmethod
    def find_scans(self) -> list[Scan]:
        """List the scans without reading their pixels, counting what is left out in `skipped`."""

    @cached_property
    def scans(self) -> list[Scan]:
        scans = sorted(self.find_scans(), key=lambda scan: (scan.patient, scan.series))
        skipped = ", ".join(f"{count} {what}" for what, count in sorted(self.skipped.items()) if count)
        if not scans:
            found = f"skipped {skipped}" if skipped else "it is empty"
            raise UqdiffError(f"{self.root} holds no {self.title} ({found}). Check --data.")
        if not self.synthetic:
            patients = len({scan.patient for scan in scans})
            log.info("Found %d scans of %d patients; skipped %s.", len(scans), patients, skipped or "nothing")
        return scans

    @cached_property
    def split(self) -> Split:
        return split_patients(scan.patient for scan in self.scans)

    @cached_property
    def training_set(self) -> SliceDataset:
        return SliceDataset(self._prepare(set(self.split.training)))

    @cached_property
    def validation_set(self) -> SliceDataset:
        return SliceDataset(self._prepare(set(self.split.validation)))

    def cases(self, count: int, patients: Collection[str]) -> list[Case]:
        """`count` cases spread across `patients`."""
        chosen = by_hash(patients)[:count]
        scans = self._prepare(set(chosen))
        sets = [SliceDataset([scan for scan in scans if scan.patient == patient]) for patient in chosen]
        lengths = [len(slices) for slices in sets]
        if sum(lengths) < count:
            raise UqdiffError(f"--cases is {count}, but the data has only {sum(lengths)} that can be used.")
        return [sets[who].case(index) for who, index in spread(lengths, count)]

    def prepare_data(self) -> None:
        _ = self.training_set, self.validation_set

    def train_dataloader(self) -> DataLoader[Tensor]:
        assert self.trainer is not None
        assert self.batches is not None, "set `batches` before training"
        trainer = self.trainer
        sampler = self.batches.remaining(trainer.global_step, trainer.global_rank, trainer.world_size)
        return DataLoader(self.training_set, batch_sampler=sampler)

    def _prepare(self, patients: Collection[str]) -> list[CachedScan]:
        key = (self.size, plain(self.settings))
        scans = [scan for scan in self.scans if scan.patient in patients]
        return [cached(scan, key) for scan in tqdm(scans, "Preparing scans", unit="scan", delay=0.5)]
