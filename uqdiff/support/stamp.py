"""A note of what a folder's results were made from, so that finished work is not repeated."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from uqdiff.support import VERSION
from uqdiff.support.files import digest, require_free, write_json


class Stamp:
    """Each `command` has its own, so that a report written into a run's folder leaves the run alone."""

    def __init__(self, folder: Path, command: str, *inputs: object) -> None:
        self._folder, self._path = folder, folder / f".{command}.json"
        self._inputs = digest(VERSION, *inputs)
        try:
            noted = json.loads(self._path.read_bytes())
            self.result: Any = noted.get("result")
            self._files: dict[str, list[int]] = dict(noted["files"])
            self.holds = noted["inputs"] == self._inputs and all(map(self._untouched, self._files))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):  # none yet, or damaged
            self._files, self.holds, self.result = {}, False, None

    def reserve(self, outputs: Iterable[str]) -> None:
        """Mark a folder as this command's. On first use, refuse it if files match the patterns `outputs`."""
        if not self._path.exists():
            require_free(self._folder, outputs)
            write_json(self._path, {})

    def clear(self) -> None:
        """Remove the outdated results, but for any that someone has changed since."""
        for name in self._files:
            if self._untouched(name) and self._folder.resolve() in (self._folder / name).resolve().parents:
                (self._folder / name).unlink()

    def write(self, files: Iterable[Path], result: Any = None) -> None:
        """Note the `files` that were made, and any `result` that is in none of them."""
        self.result = result
        noted = {file.relative_to(self._folder).as_posix(): _state(file) for file in files}
        write_json(self._path, {"inputs": self._inputs, "files": noted, "result": result})

    def _untouched(self, name: str) -> bool:
        return (file := self._folder / name).is_file() and _state(file) == self._files[name]


def _state(file: Path) -> list[int]:
    return [(stat := file.stat()).st_size, stat.st_mtime_ns]
