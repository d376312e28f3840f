"""What every data set is made of: files, and the scans in them."""

import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqdiff.observation import Box
from uqdiff.places import Location, Region
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import cache_path, digest, write_json

Array = NDArray[np.float32]

# Part of every cache key. Raise it when a reader or the file layout changes what a scan's file holds.
CACHE_REVISION = 4
_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".xz", ".bz2", ".7z", ".rar")


@dataclass(frozen=True)
class PreparedScan:
    """A scan at the prior's size: `images` [S, C, H, W], a name for each, and any tumour boxes.

    Images are float32, or uint16 with 65535 standing for 1. Raw MRI also keeps each slice's k-space,
    coil maps and noise level.
    """

    images: NDArray[Any]
    names: Sequence[str]
    boxes: Sequence[tuple[int, Box]] = ()  # (slice, box)
    notes: Sequence[str] = ()  # what the user should know about this scan
    kspace: NDArray[Any] | None = None  # [S, coils, H, W]
    coil_maps: NDArray[Any] | None = None
    noise: NDArray[Any] | None = None  # [S]
    positions: Sequence[float] = ()  # along the body in mm, where the format states them
    locations: Sequence[Location | None] = ()  # of each slice, where the format states its pixels' size
    regions: Sequence[tuple[int, Region]] = ()  # (slice, outline)


@dataclass(frozen=True)
class Scan:
    """One series of one patient, not yet read. `source` changes whenever its files do."""

    patient: str
    series: str
    source: object
    read: Callable[[], PreparedScan]
    folders: Collection[Path] = ()  # those that hold its files
    content: str = ""  # a hash that only its copies share
    marks: Sequence[str] = ()  # hashes that another scan shares only if it is of the same patient
    has_id: bool = True  # whether the file states `patient`; if not, that is the file's name


class Skipped:
    """What a data set left out: a count for each reason, and for some the first file."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._examples: dict[str, Path] = {}

    def add(self, reason: str, count: int = 1, example: Path | None = None) -> None:
        self.counts += {reason: count}
        if example:
            self._examples.setdefault(reason, example)

    def add_other(self, path: Path) -> None:
        """Count a file that is of no kind that the data set reads."""
        if has_suffix(path, ".nii") or path.name.lower().endswith(".nii.gz"):
            self.add("NIfTI files (convert them to a format of docs/data.md)", example=path)
        elif has_suffix(path, *_ARCHIVES):
            self.add("archives (unpack them first)", example=path)
        else:
            self.add("other files", example=path)

    def __bool__(self) -> bool:
        return bool(self.counts)

    def __str__(self) -> str:
        return ", ".join(
            f"{count} {reason}" + (f" such as {self._examples[reason]}" if reason in self._examples else "")
            for reason, count in sorted(self.counts.items())
        )


def walk(root: Path) -> Iterator[Path]:
    """Yield every file below `root`, or `root` itself, in a fixed order. Links are followed."""
    if not root.exists():
        raise UqdiffError(f"{root} does not exist. Give --data the folder that holds the data set.")
    if not root.is_dir():
        yield root
        return

    def fail(error: OSError) -> None:
        raise error

    for folder, folders, files in os.walk(root, followlinks=True, onerror=fail):
        above = (parent for parent in Path(folder).parents if parent.is_relative_to(root))
        if any(parent.samefile(folder) for parent in above):  # a link that leads in a circle
            folders.clear()
            continue
        folders.sort()
        yield from (Path(folder, name) for name in sorted(files))


def has_suffix(path: Path, *suffixes: str) -> bool:
    """macOS leaves a stub named `._x` beside each file `x`; those never match."""
    return path.suffix.lower() in suffixes and not path.name.startswith("._")


def file_key(path: Path) -> str:
    """Return a text that changes when the file does, without reading the file."""
    stat = path.stat()
    return f"{path.absolute()}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"


def remembered(path: Path, name: str, compute: Callable[[], Any]) -> Any:
    """Return the JSON value `compute()`, which is cached under `name` while the file `path` is unchanged."""
    entry = cache_path("headers", f"{digest(CACHE_REVISION, name, file_key(path))}.json")
    with suppress(FileNotFoundError, ValueError):
        return json.loads(entry.read_bytes())
    write_json(entry, value := compute())
    return value
