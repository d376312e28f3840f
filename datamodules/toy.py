"""Samples of the toy prior."""

from functools import cached_property, partial

from torch import Tensor

from uqdiff.datamodules.base import ImageDataModule, Images, LazyCase, Seen, StackedImages
from uqdiff.datamodules.scans import Case
from uqdiff.datamodules.splits import Split
from uqdiff.priors.toy import ToyPrior
from uqdiff.rng import Purpose, Rng

TRAINING_SAMPLES, VALIDATION_SAMPLES = 50_000, 4096
_PARTS = ("test", "validation", "training", "held out")


class ToyDataModule(ImageDataModule):
    title = "toy samples"
    synthetic = True

    @property
    def split(self) -> Split:
        return Split([], [], [])

    @cached_property
    def training_set(self) -> Images:
        return StackedImages(_samples(TRAINING_SAMPLES, "training", seed=0))

    @cached_property
    def validation_set(self) -> Images:
        return StackedImages(_samples(VALIDATION_SAMPLES, "held out", seed=0))

    def cases(self, count: int, seen: Seen, part: str, seed: int) -> list[LazyCase]:
        return [
            partial(Case, f"sample {i}", "", x.numpy()) for i, x in enumerate(_samples(count, part, seed))
        ]


def _samples(count: int, part: str, seed: int) -> Tensor:
    return ToyPrior().sample(
        Rng(seed, [(_PARTS.index(part), i) for i in range(count)], purpose=Purpose.TRUTH)
    )
