"""The record of a search's trials. It is written after each one, so that an interrupted search resumes."""

import glob
import json
from pathlib import Path
from typing import Any

from uqdiff.support.files import read_versioned, require_free, write_json

FORMAT = 1
HEADING = "Chosen on validation cases by uqdiff tune"  # the first line of a config that a search wrote
Trial = dict[str, Any]  # its "settings", and its "value" or None


class TrialLog:
    """The file of trials beside `config`. `how` says, for people, how the search was run."""

    def __init__(self, config: Path, how: dict[str, Any]) -> None:
        self._path, self._how = config.with_suffix(".trials.json"), how
        self._earlier = _earlier_search(config, self._path)
        self._trials: dict[str, list[Trial]] = dict(self._earlier.get("solvers", {}))
        self._identities: dict[str, str] = dict(self._earlier.get("identities", {}))

    def known(self, label: str, identity: str) -> list[Trial]:
        """Return the stored trials of a solver, if all that decides their values has the hash `identity`."""
        return self._trials[label] if self._identities.get(label) == identity else []

    def save(self, label: str, identity: str, trials: list[Trial]) -> None:
        self._trials[label], self._identities[label] = trials, identity
        self._write()

    def keep_only(self, labels: list[str]) -> None:
        """Drop the trials of solvers that the finished search did not include."""
        self._trials = {label: self._trials[label] for label in labels}
        self._identities = {label: self._identities[label] for label in labels}
        self._write()

    def _write(self) -> None:
        found = {"solvers": self._trials, "identities": self._identities}
        write_json(self._path, {"format": FORMAT, **self._how, **found})


def _earlier_search(config: Path, trials: Path) -> dict[str, Any]:
    """Read what an earlier search stored. Files of these names that are anyone else's are refused."""
    has_own_config = config.is_file() and config.read_bytes().startswith(f"# {HEADING}".encode())
    try:
        can_resume = "identities" in json.loads(trials.read_bytes())
    except (OSError, ValueError, TypeError):
        can_resume = False
    if not has_own_config:
        require_free(config.parent, [glob.escape(path.name) for path in (config, trials)[: 2 - can_resume]])
    return read_versioned(trials, FORMAT) if can_resume else {}
