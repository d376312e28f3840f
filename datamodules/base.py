"""What the commands need of a data set: training batches and cases, in the data's own units."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from uqdiff.datamodules.batches import StepBatches
from uqdiff.datamodules.scans import Case
from uqdiff.datamodules.splits import Split, spread

Seen = Mapping[str, Collection[str]]  # a prior's "training" and "validation" patients
LazyCase = Callable[[], Case]


class Images(Dataset[Tensor], ABC):
    """Indexed by a list, and gives a batch."""

    @abstractmethod
    def __len__(self) -> int: ...

    def evenly(self, limit: int) -> Tensor:
        """At most `limit` evenly spaced images."""
        return self[[index for _, index in spread([len(self)], limit)]]


class StackedImages(Images):
    def __init__(self, images: Tensor) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, indices: Sequence[int]) -> Tensor:
        return self.images[torch.tensor(indices)]


class ImageDataModule(LightningDataModule, ABC):
    title: ClassVar[str]  # what the data is, for messages
    synthetic: ClassVar[bool] = False

    def __init__(self, root: Path | None, size: int, settings: Any) -> None:
        super().__init__()
        self.root, self.size, self.settings = root, size, settings
        self.batches: StepBatches | None = None

    @property
    def source(self) -> str:
        return f"built-in {self.title} (synthetic)" if self.synthetic else str(self.root)

    @property
    @abstractmethod
    def split(self) -> Split: ...

    @property
    @abstractmethod
    def training_set(self) -> Images: ...

    @property
    @abstractmethod
    def validation_set(self) -> Images: ...

    @abstractmethod
    def cases(self, count: int, seen: Seen, part: str, seed: int) -> list[LazyCase]:
        """`count` cases of the `part` "test" or "validation", for a prior that has `seen` some patients."""

    def prepare_data(self) -> None:
        _ = self.training_set, self.validation_set

    def train_dataloader(self) -> DataLoader[Tensor]:
        assert self.trainer is not None
        assert self.batches is not None, "set `batches` before training"
        trainer = self.trainer
        sampler = self.batches.remaining(trainer.global_step, trainer.global_rank, trainer.world_size)
        return DataLoader(self.training_set, sampler=sampler, batch_size=None)
