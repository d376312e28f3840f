"""Read off a summary which intervals are withheld."""

from collections.abc import Mapping, Sequence
from typing import Any

_OLD = "The release that scored this run did not check a region's kind. Run its command again."


def why_unlike(reasons: Sequence[str]) -> str:
    return f"This case is unlike those of the calibration: {reasons[0]}."


def why_no_bounds(entry: Mapping[str, Any], case: int) -> str | None:
    """Say why a case has no bounds for its pixels, given a solver's entry in a current summary."""
    if not (about := entry.get("calibration")):
        return "The run has no calibration. Run its command again with --calibration FILE."
    if reasons := about["unlike_cases"].get(str(case)):
        return why_unlike(reasons)
    return None if entry["per_case"][case] else "The solver diverged on this case."


def withhold_old_intervals(entry: dict[str, Any]) -> None:
    """Migrate an entry of a summary of format 1, which gave every interval, at most with a warning."""
    for region in entry.get("regions", ()):
        region["calibrated_on"] = None
        for interval in filter(None, (region["mean"], region["area"])):
            interval |= {"low": None, "high": None, "withheld": _OLD}
    if (about := entry.get("calibration")) and (warning := about["warning"]) and "unlike" not in warning:
        reason = warning.partition(": ")[2].rstrip(".")
        about["unlike_cases"] = {str(case): [reason] for case in range(len(entry["per_case"]))}
