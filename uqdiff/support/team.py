"""The processes that work on one command together."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import torch.distributed as dist

from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import claimed

T = TypeVar("T")


class Team:
    """The processes of one command. Without a launcher this one is alone, and leads."""

    def __init__(self, rank: int = 0, size: int = 1, group: Any = None) -> None:
        self.rank, self.leads, self.size, self._group = rank, rank == 0, size, group

    def wait(self) -> None:
        """Return when every process has come this far."""
        self._together(dist.barrier)

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        """The others run the block once the leader has, so they find its caches and files."""
        if not self.leads:
            self.wait()
        yield
        if self.leads:
            self.wait()

    def broadcast(self, value: T) -> T:
        """Return the leader's `value` in every process."""
        self._together(dist.broadcast_object_list, values := [value], 0)
        return values[0]

    def gather(self, value: T) -> list[T]:
        """Return every process's `value` to the leader, in the order of their ranks. The others get none."""
        values = [value] * self.size if self.leads else None
        self._together(dist.gather_object, value, values, 0)
        return values or []

    def claim(self, folder: Path) -> AbstractContextManager[None]:
        return claimed(folder) if self.leads else nullcontext()

    def _together(self, step: Callable[..., object], *arguments: Any) -> None:
        if self.size > 1:
            try:
                step(*arguments, group=self._group)
            except RuntimeError:
                raise UqdiffError("Another process of this job has stopped. See its message.") from None
