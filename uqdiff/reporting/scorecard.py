"""The benchmark's results: each solver's outcome on each exam, as data, as text and as tables."""

import logging
import statistics
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from uqdiff import configs
from uqdiff.metrics.significance import compare
from uqdiff.metrics.table import METRICS
from uqdiff.metrics.verdict.judge import all_match
from uqdiff.metrics.verdict.wording import SUBJECTS, outcome
from uqdiff.options import NETWORK
from uqdiff.reporting.results import Result, title
from uqdiff.reporting.table_formats import Column, Estimate, Table, Value
from uqdiff.reporting.terminal import WIDTH, aligned
from uqdiff.runs.store import Store
from uqdiff.solvers import SOLVERS
from uqdiff.support.files import digest, read_versioned

log = logging.getLogger(__name__)

FORMAT = 1
LEADERBOARD = Path(configs.__file__).with_name("leaderboard.json")  # benchmarks/leaderboard.py writes it
Entry = dict[str, Any]  # one solver's, in benchmark.json
_FIGURES = ("variance_ratio", "misfit", "lesion_probability_error", "score_ksd", "psnr_of_mean")
_OF_PARTS = ("distance", *_FIGURES, "checks", "variance_by_band")
_DISTANCE = (
    "Each exam checks many statistics of the draws. The distance is the largest error over its tolerance. A "
    "solver matches if the distance is surely below 1, and differs if it is surely above. NFE, or passes, counts "
    "the network evaluations for one draw, forward and backward."
)
_CRPS = (
    "CRPS scores the draws against the ground truth on the exam network, and lower is better. It shows a "
    "solver that is as wide as its errors are large, but less accurate than it could be."
)
_STATISTICS = (
    "Each statistic's error over its tolerance, so that beyond 1 it is out of tolerance. A plus means that the "
    "draws have too much of it, and a minus too little."
)
_EXACT_TRUTHS = "The ground truths are exact samples of the prior."
_NO_RIVAL = "To compare it with another solver's, add one, as in --solver mine.py:Mine,mmps."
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
            label: {key: value for key, value in entry.items() if key not in ("probe", "crps_by_case")}
            for label, entry in leaderboard.items()
            if (entry["solver"], entry["hyperparameters"]) not in run_here and entry["exams"].keys() & exams
        }
        self._has_stored_cases = False
        if NETWORK in exams:
            self._pair_crps(exams[NETWORK][0], [leaderboard[label] for label in self.built_in])

    @classmethod
    def of_runs(
        cls, folders: Mapping[str, Mapping[str, Path]], just_run: Collection[str], with_built_in: bool = True
    ) -> "Scorecard":
        """Open each exam's runs. If a command stopped midway, its solver may be there in two versions."""
        exams = {
            exam: [Result(Store(folder), Store(folder).summary(), name) for name, folder in parts.items()]
            for exam, parts in folders.items()
        }
        entries = [result.summary["solvers"] for parts in exams.values() for result in parts]
        for label in sorted({label for own in entries for label in own}):
            having = [own for own in entries if label in own]
            if label not in just_run and len({own[label]["revision"] for own in having}) > 1:
                message = "%s is left out: its exams ran different versions of its code. Run it again."
            elif having[0][label]["solver"] in SOLVERS and (having := _with_other_settings(label, having)):
                message = "%s is left out of the exams that ran it with other settings than the first."
            else:
                continue
            log.warning(message, label)
            for own in having:
                del own[label]
        return cls(exams, stored_leaderboard() if with_built_in else {})

    def ranked(self) -> list[tuple[str, Entry, bool]]:
        """List every row's name and entry, and whether it was run here. The least worst distance is first.

        A solver that lacks an exam comes after those that have them all, unless it is the exact sampler.
        """

        def place(row: tuple[str, Entry, bool]) -> tuple[bool, float]:
            distances = [_distance(row[1], exam) for exam in self.exams if exam in row[1]["exams"]]
            return len(distances) < len(self.exams) and row[1]["solver"] != "exact", max(distances, default=0)

        rows = [(entry["title"], entry, True) for entry in self.solvers.values()]
        rows += [(f"{entry['title']} *", entry, False) for entry in self.built_in.values()]
        return sorted(rows, key=place)

    def text(self) -> str:
        """Return the leaderboard, and under it the verdicts of the solvers that were run."""
        has_crps = NETWORK in self.exams
        cells = [["  solver", "NFE", *self.exams, *["CRPS"] * has_crps]]
        for name, entry, is_own in self.ranked():
            crps = self._crps(entry, is_own)
            cells.append([f"{'>' if is_own else ' '} {name}", str(entry["network_passes"])])
            cells[-1] += [_short_outcome(entry["exams"].get(exam)) for exam in self.exams]
            cells[-1] += ["-" if crps is None else f"{crps:#.3g}"] * has_crps
        lines = [*aligned(cells), "", *(textwrap.fill(note, WIDTH) for note in self._notes())]
        for entry in self.solvers.values():
            lines += ["", entry["title"]]
            sentences = [f"{exam}: {_long_outcome(result)}." for exam, result in entry["exams"].items()]
            sentences += filter(None, [_crps_sentence(entry)])
            lines += [textwrap.fill(f"  {text}", WIDTH, subsequent_indent="    ") for text in sentences]
        return "\n".join(lines)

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

    def _pair_crps(self, run: Result, stored: Sequence[Entry]) -> None:
        """Compare each solver's CRPS with the best other's, case by case. A stored rival needs these cases."""
        cases = digest(run.store.manifest.identity | {"cases": run.store.cases}, run.store.draws)
        same = [entry for entry in stored if entry["exams"].get(NETWORK, {}).get("cases_hash") == cases]
        self._has_stored_cases = bool(same)
        scores = {f"{entry['title']} *": entry["crps_by_case"] for entry in same if "crps_by_case" in entry}
        own = {self.solvers[label]["title"]: label for label in run.summary["solvers"]}
        for name, label in own.items():
            scores[name] = [case.get("crps") for case in run.summary["solvers"][label]["per_case"]]
        whole = {name: statistics.fmean(values) for name, values in scores.items() if None not in values}
        for name, label in own.items():
            result = self.solvers[label]["exams"][NETWORK]
            result |= {
                "crps": run.summary["solvers"][label]["crps"],
                "crps_against": None,
                "cases_hash": cases,
            }
            result["ground_truths"] = " ".join(run.summary.get("scan_notes", ())) or _EXACT_TRUTHS
            if rival := min(whole.keys() - {name}, key=lambda other: (whole[other], other), default=None):
                for one in compare({name: scores[name], rival: scores[rival]}, run.store.patients):
                    excess, *ends = (end / whole[rival] for end in (one.difference, one.low, one.high))
                    result["crps_against"] = {"solver": rival, "excess": excess, "interval": ends}

    def _crps(self, entry: Entry, is_own: bool) -> float | None:
        """A stored CRPS says nothing beside one of other cases."""
        return entry["exams"].get(NETWORK, {}).get("crps") if is_own or self._has_stored_cases else None

    def _notes(self) -> list[str]:
        truths = {entry["exams"].get(NETWORK, {}).get("ground_truths") for entry in self.solvers.values()}
        about_network = [f"{_CRPS} {text}" for text in truths if text]
        return [_DISTANCE, *about_network, *([_STORED] if self.built_in else [])]

    def _leaderboard(self) -> Table:
        columns = [Column("solver"), Column("passes", "d")]
        for exam in self.exams:
            columns += [Column("distance", ".3g", exam, interval=True), Column("outcome", "", exam)]
        rows: list[list[Value]] = []
        for name, entry, is_own in self.ranked():
            rows.append([name, entry["network_passes"]])
            for result in (entry["exams"].get(exam) for exam in self.exams):
                distance = result and Estimate(result["distance"], None, *result["interval"] or ())
                rows[-1] += [distance, outcome(result["matches"])] if result else [None, None]
            rows[-1] += [self._crps(entry, is_own)] * (NETWORK in self.exams)
        columns += [Column("CRPS", ".3g", NETWORK)] * (NETWORK in self.exams)
        pairings = [f"{e['title']}: {text}" for e in self.solvers.values() if (text := _crps_sentence(e))]
        notes = [*self._notes(), "Brackets hold 95% intervals.", *pairings]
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
        signed = {kind for _, _, part in parts for kind, check in part["checks"].items() if check["sign"]}
        columns = [
            Column("solver"),
            Column("exam"),
            *(Column(kind.replace("_", " "), "+.2f" if kind in signed else ".2f") for kind in kinds),
        ]
        rows: list[list[Value]] = [
            [solver, name, *(_signed(part["checks"].get(kind)) for kind in kinds)]
            for solver, name, part in parts
        ]
        legend = "; ".join(f"{kind.replace('_', ' ')}: {SUBJECTS[kind]}" for kind in kinds)
        return Table("statistics", _STATISTICS, columns, rows, [f"{legend}."])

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
        "parts": {name: {key: part[key] for key in _OF_PARTS} for name, part in parts.items()},
    }


def _with_other_settings(label: str, runs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """A stored exam goes on with the settings that it recorded, which a new exam may not get."""
    return [run for run in runs if run[label]["hyperparameters"] != runs[0][label]["hyperparameters"]]


def _short_outcome(result: Mapping[str, Any] | None) -> str:
    if not result or result["distance"] is None:
        return result["verdict"].partition(";")[0] if result and result["matches"] is False else "-"
    return f"{result['distance']:{'.1f' if result['distance'] < 100 else '.0f'}} {outcome(result['matches'])}"


def _long_outcome(result: Mapping[str, Any]) -> str:
    words = f"{'differs: ' * (result['matches'] is False)}{result['verdict']}"
    if result["distance"] is None:
        return words
    return "{} (distance {:.2f}, 95% interval {:.2f} to {:.2f})".format(
        words, result["distance"], *result["interval"]
    )


def _crps_sentence(entry: Entry) -> str | None:
    result = entry["exams"].get(NETWORK)
    if not result or result["crps"] is None:
        return None
    if not (against := result["crps_against"]):
        return f"Its CRPS is {result['crps']:.3g}. {_NO_RIVAL}"
    low, high = against["interval"]
    side = "worse" if against["excess"] > 0 else "better"
    return (
        f"Its CRPS is {abs(against['excess']):.1%} {side} than that of {against['solver']}, the best other "
        f"solver on the same cases (95% interval of the difference {low:+.1%} to {high:+.1%})."
    )


def _signed(check: Mapping[str, Any] | None) -> float | None:
    return None if check is None else float(check["distance"] * (check["sign"] or 1))


def _distance(entry: Entry, exam: str) -> float:
    """A solver whose every draw diverged has no distance, and comes last."""
    distance = entry["exams"][exam]["distance"]
    return float("inf") if distance is None else float(distance)
