"""What a notebook shows of a run or a benchmark: a table and a picture. Both also give a DataFrame."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uqdiff.metrics.table import metrics_of
from uqdiff.reporting.page import fragment
from uqdiff.reporting.results import Result, baselines_of, headline
from uqdiff.reporting.scorecard import Scorecard
from uqdiff.reporting.scorecard_views import as_records, as_tables
from uqdiff.reporting.tables import Choice, overview
from uqdiff.runs.scans import about_data
from uqdiff.runs.store import Store, entries_of

if TYPE_CHECKING:
    import pandas

_PICTURES = ("overview_*_case0.png", "panel_case0.png", "coverage.png")  # a run shows the first that it has


def run_as_html(store: Store) -> str:
    summary = store.summary() | about_data(store)
    table = overview([Result(store, summary, summary["task"])], Choice())
    files = (
        file
        for pattern in _PICTURES[len(summary["solvers"]) > 1 :]
        for file in (store.path / "figures").glob(pattern)
    )
    verdicts = [f"{label}: {entry['verdict']}" for label, entry in summary["solvers"].items()]
    return fragment(headline(summary), table, verdicts, next(files, None))


def run_as_frame(store: Store, per_case: bool, show_ids: bool) -> "pandas.DataFrame":
    summary = store.summary()
    names = [name for name, metric in metrics_of(summary).items() if metric.pooling != "curve"]

    def values(row: Mapping[str, Any]) -> dict[str, Any]:
        return {name: row[name] for name in names if isinstance(row.get(name), int | float | str)}

    entries = entries_of(summary)
    if not per_case:
        rows = ({"solver": label} | values(row) for label, row in (entries | baselines_of(summary)).items())
        return _frame(rows)
    first_cases = {patient: case for case, patient in reversed([*enumerate(store.patients)])}
    patients = (
        store.patients if show_ids else [f"patient of case {first_cases[one]}" for one in store.patients]
    )
    return _frame(
        {"solver": label, "case": case, "patient": patients[case]} | values(scores)
        for label, entry in entries.items()
        for case, scores in enumerate(entry["per_case"])
    )


def _frame(rows: Iterable[Mapping[str, Any]]) -> "pandas.DataFrame":
    import pandas  # it takes a second

    return pandas.DataFrame(rows)


class BenchmarkResults(dict[str, Any]):
    """The contents of benchmark.json."""

    _records: Sequence[dict[str, Any]] = ()
    _html: str | None = None

    @classmethod
    def of(cls, results: Mapping[str, Any], card: Scorecard, out: Path) -> "BenchmarkResults":
        shown, picture = cls(results), out / "figures" / "distances.png"
        shown._records = as_records(card)
        shown._html = fragment(str(out), as_tables(card)[0], [], picture if picture.exists() else None)
        return shown

    def to_dataframe(self) -> "pandas.DataFrame":
        """Return a row for each solver and exam."""
        return _frame(self._records)

    def _repr_html_(self) -> str | None:
        return self._html
