"""Read a run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from uqdiff.errors import UqdiffError
from uqdiff.files import digest, read_versioned
from uqdiff.options import choose
from uqdiff.store.chunks import ChunkFolder

FORMAT = 1
MANIFEST, CASES, SUMMARY = "manifest.json", "cases.h5", "summary.json"


class Store:
    """The files of a run, for the package's own use."""

    def __init__(self, path: Path) -> None:
        if not (path / MANIFEST).is_file():
            raise UqdiffError(f"{path} is not a run: it holds no {MANIFEST}.")
        self.path = path
        self.manifest = read_versioned(path / MANIFEST, FORMAT)
        self.identity: dict[str, Any] = self.manifest["identity"]
        self.cases: int = self.identity["cases"]
        self.draws: int = self.manifest["draws"]
        self.labels: list[str] = self.manifest["asked"]  # the exact sampler may be stored unasked

    def chunks(self, label: str) -> ChunkFolder:
        cases, draws = self.manifest["chunk"]
        return ChunkFolder(self.path / "draws" / label, self.cases, (cases, draws))

    def record(self, case: int) -> dict[str, NDArray[Any]]:
        with self._cases() as file:
            return {name: np.asarray(values) for name, values in file[str(case)].items()}

    def measurements(self, cases: Sequence[int]) -> NDArray[np.float64]:
        with self._cases() as file:
            distinct = {case: file[f"{case}/measurement"][()] for case in set(cases)}
        return np.stack([distinct[case] for case in cases])

    @contextmanager
    def _cases(self) -> Iterator[Any]:
        try:
            with h5py.File(self.path / CASES, locking=False) as file:
                yield file
        except (OSError, KeyError):
            raise UqdiffError(
                f"{self.path / CASES} is damaged. Delete it and run the command again."
            ) from None

    def fingerprint(self) -> str:
        """Changes whenever the manifest does, or a file of cases or draws is written."""
        files = [self.path / CASES, *sorted(self.path.glob("draws/*/*.h5"))]
        stats = [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
        return digest(self.manifest, stats)

    def summary(self) -> dict[str, Any]:
        if not (self.path / SUMMARY).exists():
            raise UqdiffError(f"The run in {self.path} has no summary yet. Run its command again to finish.")
        return read_versioned(self.path / SUMMARY, FORMAT)

    def boxes(self, case: int) -> list[tuple[int, int, int, int]]:
        return [(x0, y0, x1, y1) for x0, y0, x1, y1 in self.manifest["case_list"][case]["boxes"]]


class Run:
    """A stored evaluation. Arrays are in the data's units, and `case` counts from 0."""

    def __init__(self, path: Path) -> None:
        self._store = Store(path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self._store.path

    @property
    def cases(self) -> int:
        """N, the number of cases."""
        return self._store.cases

    @property
    def solvers(self) -> list[str]:
        """The labels that `samples` takes."""
        return list(self._store.labels)

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json."""
        return self._store.summary()

    def samples(self, solver: str, case: int) -> NDArray[np.float32]:
        """The draws [K, C, H, W], unclipped. A failed draw is NaN."""
        chunks = self._store.chunks(choose("solver", solver, self._store.manifest["solvers"]))
        draws = chunks.complete(self._store.draws)
        if not draws:
            raise UqdiffError(f"{solver} has not finished in {self.path}. Run its command again to resume.")
        return np.concatenate(list(chunks.samples(self._checked(case), draws)))

    def truth(self, case: int) -> NDArray[np.float32]:
        """The true image [C, H, W]."""
        record = self._store.record(self._checked(case))
        if "truth" not in record:
            raise UqdiffError(f"The run in {self.path} is of a measurement that has no truth.")
        return record["truth"]

    def boxes(self, case: int) -> list[tuple[int, int, int, int]]:
        """Tumour boxes as (xmin, ymin, xmax, ymax); each covers image[:, ymin:ymax, xmin:xmax]."""
        return self._store.boxes(self._checked(case))

    def _checked(self, case: int) -> int:
        if not 0 <= case < self.cases:
            raise IndexError(f"There is no case {case}; this run has cases 0 to {self.cases - 1}.")
        return case
