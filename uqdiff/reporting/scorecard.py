"""The benchmark's results: each solver's outcome on each exam, as data, as text and as tables."""

import logging
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from uqdiff import configs
from uqdiff.metrics.table import METRICS
from uqdiff.metrics.verdict.judge import all_match
from uqdiff.metrics.verdict.wording import SUBJECTS, outcome
from uqdiff.reporting.results import Result, title
from uqdiff.reporting.table_formats import Column, Estimate, Table, Value
from uqdiff.reporting.terminal import WIDTH, aligned
from uqdiff.runs.store import Store
from uqdiff.support.files import read_versioned

log = logging.getLogger(__name__)

FORMAT = 1
LEADERBOARD = Path(configs.__file__).with_name("leaderboard.json")  # benchmarks/leaderboard.py writes it
Entry = dict[str, Any]  # one solver's, in benchmark.json
_FIGURES = ("variance_ratio", "misfit", "lesion_probability_error", "score_ksd", "psnr_of_mean")
_DISTANCE = (
    "A distance is the largest error over its tolerance, with its 95% interval. A solver matches if that "
    "lies below 1, and differs if it lies above. Passes are for one draw, forward and backward."
)
_STORED = "Rows marked * were not run here. They come with uqdiff, from the quick suite with seed 0."


def stored_leaderboard() -> dict[str, Entry]:
    """Return the built-in solvers' entries that come with the package."""
    solvers: dict[str, Entry] = read_versioned(LEADERBOARD, FORMAT)["solvers"]
    return solvers


class Scorecard:
    """`exams` holds each exam's runs. A solver is listed for the exams whose runs all have its draws."""

    def __init__(self, exams: Mapping[str, Sequence[Result]], leaderboard: Mapping[str, Entry]) -> None:
        self.exams, self.results = exams, [result for parts in exams.values() for result in parts]
        labels = dict.fromkeys(label for result in self.results for label in result.summary["solvers"])
        self.solvers = {label: self._entry(label) for label in labels}
        run_here = [(entry["solver"], entry["hyperparameters"]) for entry in self.solvers.values()]
        self.built_in = {
            label: {key: value for key, value in entry.items() if key != "probe"}
            for label, entry in leaderboard.items()
            if (entry["solver"], entry["hyperparameters"]) not in run_here
        }

    @classmethod
    def of_runs(cls, folders: Mapping[str, Mapping[str, Path]], just_run: Collection[str]) -> "Scorecard":
        """Open each exam's runs. If a command stopped midway, its solver may be there in two versions."""
        exams = {
            exam: [Result(Store(folder), Store(folder).summary(), name) for name, folder in parts.items()]
            for exam, parts in folders.items()
        }
        entries = [result.summary["solvers"] for parts in exams.values() for result in parts]
        for label in sorted({label for own in entries for label in own} - set(just_run)):
            if len({own[label]["revision"] for own in entries if label in own}) > 1:
                log.warning(
                    "%s is left out: its exams ran different versions of its code. Run it again.", label
                )
                for own in entries:
                    own.pop(label, None)
        return cls(exams, stored_leaderboard())

    def ranked(self) -> list[tuple[str, Entry, bool]]:
        """List every row's name and entry, and whether it was run here. The least worst distance is first."""
        rows = [(entry["title"], entry, True) for entry in self.solvers.values()]
        rows += [(f"{entry['title']} *", entry, False) for entry in self.built_in.values()]
        shared = [exam for exam in self.exams if all(exam in entry["exams"] for _, entry, _ in rows)]
        return sorted(rows, key=lambda row: max((_distance(row[1], exam) for exam in shared), default=0))

    def text(self) -> str:
        """Return the leaderboard, and under it the verdicts of the solvers that were run."""
        table = self._leaderboard()
        marks = [">" if is_own else " " for *_, is_own in self.ranked()]
        cells = [
            ["  solver", *(c.heading if not c.group else c.group * bool(c.spec) for c in table.columns[1:])]
        ]
        cells += [[f"{mark} {row[0]}", *row[1:]] for mark, row in zip(marks, table.texts, strict=True)]
        verdicts = [
            f"{entry['title']}, {exam}: {result['verdict']}"
            for entry in self.solvers.values()
            for exam, result in entry["exams"].items()
        ]
        notes = [textwrap.fill(note, WIDTH) for note in table.notes]
        return "\n".join([*aligned(cells), "", *notes, "", *verdicts])

    def tables(self) -> list[Table]:
        return [self._leaderboard(), self._verdicts(), self._statistics()]

    def records(self) -> list[dict[str, Any]]:
        """Return one flat row for each solver and exam."""
        rows = []
        for name, entry, is_own in self.ranked():
            for exam, result in entry["exams"].items():
                low, high = result["interval"] or (None, None)
                row = {
                    "solver": name,
                    "run_here": is_own,
                    "exam": exam,
                    "outcome": outcome(result["matches"]),
                }
                row |= {
                    "distance": result["distance"],
                    "low": low,
                    "high": high,
                    "verdict": result["verdict"],
                }
                rows.append(row | {"network_passes": result["network_passes"]})
        return rows

    def _entry(self, label: str) -> Entry:
        exams = {
            exam: _exam_result({result.name: result.summary["solvers"][label] for result in parts})
            for exam, parts in self.exams.items()
            if all(label in result.summary["solvers"] for result in parts)
        }
        first = next(r.summary["solvers"][label] for r in self.results if label in r.summary["solvers"])
        return {
            "title": title(label, first),
            "solver": first["solver"],
            "revision": first["revision"],
            "hyperparameters": first["hyperparameters"],
            "network_passes": max((result["network_passes"] for result in exams.values()), default=None),
            "exams": exams,
        }

    def _leaderboard(self) -> Table:
        columns = [Column("solver"), Column("passes", "d")]
        for exam in self.exams:
            columns += [Column("distance", ".3g", exam, interval=True), Column("outcome", "", exam)]
        rows: list[list[Value]] = []
        for name, entry, _ in self.ranked():
            rows.append([name, entry["network_passes"]])
            for result in (entry["exams"].get(exam) for exam in self.exams):
                distance = result and Estimate(result["distance"], None, *result["interval"] or ())
                rows[-1] += [distance, outcome(result["matches"])] if result else [None, None]
        notes = [_DISTANCE, *([_STORED] if self.built_in else [])]
        return Table(
            "leaderboard", "The distance from the true posterior, on each exam.", columns, rows, notes
        )

    def _verdicts(self) -> Table:
        parts = list(self._parts())
        keys = [key for key in _FIGURES if any(part[key] is not None for _, _, part in parts)]
        columns = [Column("solver"), Column("exam"), Column("verdict")]
        columns += [Column(METRICS[key].heading, METRICS[key].format, interval=True) for key in keys]
        rows: list[list[Value]] = [
            [
                solver,
                name,
                part["verdict"],
                *(Estimate(part[k], None, *part["intervals"].get(k, ())) for k in keys),
            ]
            for solver, name, part in parts
        ]
        return Table(
            "verdicts", "What is wrong, in words.", columns, rows, ["Brackets hold 95% intervals over cases."]
        )

    def _statistics(self) -> Table:
        parts = list(self._parts())
        kinds = [kind for kind in SUBJECTS if any(kind in part["checks"] for _, _, part in parts)]
        columns = [
            Column("solver"),
            Column("exam"),
            *(Column(kind.replace("_", " "), ".2f") for kind in kinds),
        ]
        rows: list[list[Value]] = [
            [solver, name, *(part["checks"].get(kind, {}).get("distance") for kind in kinds)]
            for solver, name, part in parts
        ]
        legend = "; ".join(f"{kind.replace('_', ' ')}: {SUBJECTS[kind]}" for kind in kinds)
        return Table(
            "statistics", "Each statistic's error over its tolerance.", columns, rows, [f"{legend}."]
        )

    def _parts(self) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
        """Yield the title, the run's name and the summary's entry, for each solver and run."""
        for label, entry in self.solvers.items():
            for result in (result for result in self.results if label in result.summary["solvers"]):
                yield entry["title"], result.name, result.summary["solvers"][label]


def _exam_result(parts: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Combine a solver's entries in the runs of one exam. The worst run decides."""
    matches = all_match(part["matches_reference"] for part in parts.values())
    words = {name: part["verdict"] for name, part in parts.items() if part["matches_reference"] is matches}
    is_named = len(parts) > 1 and not matches
    is_judged = all(part["distance"] is not None for part in parts.values())
    intervals = [part["intervals"]["distance"] for part in parts.values()] if is_judged else []
    return {
        "matches": matches,
        "distance": max(part["distance"] for part in parts.values()) if is_judged else None,
        "interval": [max(ends) for ends in zip(*intervals, strict=True)] or None,
        "verdict": " | ".join(
            dict.fromkeys(f"{text} ({name})" if is_named else text for name, text in words.items())
        ),
        "network_passes": max(part["network_passes"] for part in parts.values()),
        "parts": {name: {key: part[key] for key in ("distance", *_FIGURES)} for name, part in parts.items()},
    }


def _distance(entry: Entry, exam: str) -> float:
    """A solver whose every draw diverged has no distance, and comes last."""
    distance = entry["exams"][exam]["distance"]
    return float("inf") if distance is None else float(distance)
