"""A solver's draws, as HDF5 files that each hold a rectangle of cases by draws."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from uqdiff.errors import UqdiffError
from uqdiff.files import new_hdf5

_NAME = re.compile(r"cases(\d+)-(\d+)_draws(\d+)-(\d+)\.h5")
_CHUNK_VALUES = 20 * 64 * 64


def chunk_grid(shape: tuple[int, ...]) -> tuple[int, int]:
    """Cases and draws per chunk for a new run. Large images get few draws, so that a kill loses little."""
    rows = _CHUNK_VALUES // math.prod(shape[1:])
    return (5, 100) if rows >= 2000 else (1, min(max(rows, 4), 20))


@dataclass(frozen=True)
class Chunk:
    cases: range
    draws: range

    @property
    def name(self) -> str:
        return f"cases{self.cases[0]}-{self.cases[-1]}_draws{self.draws[0]}-{self.draws[-1]}.h5"

    @property
    def rows(self) -> list[tuple[int, int]]:
        """The (case, draw) of each row."""
        return [(case, draw) for case in self.cases for draw in self.draws]

    def __len__(self) -> int:
        return len(self.cases) * len(self.draws)


class ChunkFolder:
    """The chunks in `path` at the time of construction. A file exists only once it is complete.

    A chunk lies within one cell of `grid`. A cell has several when K grew after it was begun.
    """

    def __init__(self, path: Path, cases: int, grid: tuple[int, int]) -> None:
        self.path, self._grid = path, grid
        self._blocks = [range(start, min(start + grid[0], cases)) for start in range(0, cases, grid[0])]
        self._held: dict[range, list[Chunk]] = defaultdict(list)
        names = filter(None, (_NAME.fullmatch(file.name) for file in path.glob("*.h5")))
        for c0, c1, d0, d1 in sorted(tuple(map(int, name.groups())) for name in names):
            chunk = Chunk(range(c0, c1 + 1), range(d0, d1 + 1))
            self._held[chunk.cases].append(chunk)

    @property
    def empty(self) -> bool:
        return not any(self._held.values())

    def missing(self, draws: int) -> list[Chunk]:
        """What must be written for every case to have its first `draws` draws."""
        chunks = []
        for cases in self._blocks:
            held = {draw for chunk in self._held[cases] for draw in chunk.draws}
            cells = [None if draw in held else draw // self._grid[1] for draw in range(draws)]
            for cell, group in groupby(range(draws), key=cells.__getitem__):
                if cell is not None:
                    run = list(group)
                    chunks.append(Chunk(cases, range(run[0], run[-1] + 1)))
        return chunks

    def complete(self, draws: int) -> int:
        """How many of the first `draws` draws every case has, without a hole."""
        return min((chunk.draws.start for chunk in self.missing(draws)), default=draws)

    def write(self, chunk: Chunk, samples: NDArray[Any], per_draw: Mapping[str, NDArray[Any]]) -> None:
        """`samples` and each of `per_draw` have one entry for each of `chunk.rows`."""
        rectangle = (len(chunk.cases), len(chunk.draws))
        with new_hdf5(self.path / chunk.name) as file:
            data = samples.astype(np.float32).reshape(*rectangle, *samples.shape[1:])
            file.create_dataset("samples", data=data, chunks=(1, *data.shape[1:]), fletcher32=True)
            file.create_group("per_draw")
            for name, values in per_draw.items():
                file[f"per_draw/{name}"] = values.reshape(rectangle)

    def samples(self, case: int, draws: int) -> Iterator[NDArray[np.float32]]:
        """The first `draws` draws of a case, in order, one chunk at a time."""
        for chunk in self._held[self._blocks[case // self._grid[0]]]:
            if chunk.draws.start < draws:
                with self._open(chunk) as file:
                    values = file["samples"][case - chunk.cases.start, : draws - chunk.draws.start]
                yield values

    def per_draw(self, draws: int) -> Iterator[tuple[str, NDArray[np.float64]]]:
        """Each chunk's costs and diagnostics for the first `draws` draws, by name."""
        for chunk in (chunk for held in self._held.values() for chunk in held if chunk.draws.start < draws):
            with self._open(chunk) as file:
                values = {
                    name: data[:, : draws - chunk.draws.start] for name, data in file["per_draw"].items()
                }
            yield from values.items()

    @contextmanager
    def _open(self, chunk: Chunk) -> Iterator[Any]:
        path = self.path / chunk.name
        try:
            with h5py.File(path, locking=False) as file:
                yield file
        except (OSError, KeyError):
            raise UqdiffError(
                f"{path} is damaged. Delete it and run the command again to redraw it."
            ) from None
