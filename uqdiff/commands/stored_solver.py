"""Pick the solver of a stored run that `calibrate` or `export` works on."""

from typing import Any

from uqdiff.runs.store import Store
from uqdiff.runs.summary import current_summary, entries_of
from uqdiff.support.errors import UqdiffError
from uqdiff.support.names import choose


def chosen_solver(store: Store, given: str | None) -> tuple[str, dict[str, Any]]:
    """Return its label and its entry in the summary. A run with one solver needs no choice."""
    summary = current_summary(store)
    if given is None and len(summary["solvers"]) > 1:
        raise UqdiffError(
            f"{store.path} holds several solvers. Give --solver one of {', '.join(summary['solvers'])}."
        )
    entries = entries_of(summary)
    label = next(iter(summary["solvers"])) if given is None else choose("solver", given, entries)
    return label, entries[label]
