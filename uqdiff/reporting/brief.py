"""The short form of a CT run for the terminal: a table in HU, a sentence for each solver, and a next step."""

import math
import shlex
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from uqdiff.conformal.risk import patients_needed
from uqdiff.domains import CT
from uqdiff.metrics.table import mean_over
from uqdiff.metrics.verdict.wording import ENOUGH_PATIENTS
from uqdiff.reporting.figures.style import BASELINES
from uqdiff.reporting.results import baselines_of, headline, title
from uqdiff.reporting.terminal import WIDTH, aligned
from uqdiff.runs.store import Store
from uqdiff.support.errors import counted

_ABOUT_RIGHT = (0.8, 1.25)  # variance / MSE; the standard deviation is then within 12% of the error
_LEGEND = (
    "RMSE is the error of the image, which for a solver is the mean of its draws. The predicted RMSE comes "
    "from the spread of the draws alone, and variance / MSE is the square of their ratio: 1 is right. PSNR "
    "is taken after clipping to the prior's range of HU. χ²/m is the draws' squared misfit to the "
    "measurement, over the noise's variance: about 1 is right, and less means that they follow the noise. "
    "Network evaluations are those of one draw."
)
_HEADINGS = (
    ("", "RMSE", "predicted", "variance", "PSNR", "PSNR of one", "", "network"),
    ("", "(HU)", "RMSE (HU)", "/ MSE", "(dB)", "draw (dB)", "χ²/m", "evaluations"),
)


def is_brief(store: Store, summary: Mapping[str, Any]) -> bool:
    """Tell whether a run is of CT scans with a ground truth and a patch prior. Others get the full table."""
    has_errors = all(entry["spread_over_error"] is not None for entry in summary["solvers"].values())
    return store.manifest.has_patch_prior and isinstance(store.domain, CT) and has_errors


def format_brief(store: Store, summary: Mapping[str, Any]) -> str:
    hu, rows, verdicts = store.domain.physical_scale, [], []
    for one in filter(None, (summary["baseline"], summary["tv"])):
        if one["rmse"] is not None:
            error = hu * math.sqrt(sum(case["rmse"] ** 2 for case in one["per_case"]) / summary["cases"])
            name = BASELINES.get(one["name"], one["name"])
            rows.append([name, f"{error:.0f}", "", "", f"{one['psnr']:.1f}", "", "", ""])
    for label, entry in summary["solvers"].items():
        errors = (hu * math.sqrt(mean_over(entry["per_case"], key)) for key in ("squared_error", "spread"))
        forms = {"spread_over_error": ".2f", "psnr_of_mean": ".1f", "psnr_mean": ".1f", "misfit": ".3g"}
        forms |= {"network_passes": "d"}
        numbers = ("" if entry[key] is None else format(entry[key], form) for key, form in forms.items())
        rows.append([title(label, entry), *(f"{error:.0f}" for error in errors), *numbers])
        verdicts.append(f"{title(label, entry)}: {_verdict(entry, summary['patients'])}")
    warnings = [f"WARNING: {text}" for text in (summary["prior_notice"], *summary["scan_warnings"]) if text]
    heading = f"{headline(summary)}, with --preset {store.manifest.options['preset']}"
    table = "\n".join([textwrap.fill(heading, WIDTH), *aligned([*_HEADINGS, *rows]), *_extra_lines(summary)])
    sentences = "\n".join(textwrap.fill(text, WIDTH, subsequent_indent="  ") for text in warnings + verdicts)
    return "\n\n".join([table, textwrap.fill(_LEGEND, WIDTH), sentences])


def _extra_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    rows = {BASELINES.get(name, name): row for name, row in baselines_of(summary).items()}
    rows |= {title(label, entry): entry for label, entry in summary["solvers"].items()}
    for name, about in summary.get("metrics", {}).items():
        values = (f"{method} {row[name]:.3g}" for method, row in rows.items() if row.get(name) is not None)
        yield textwrap.fill(f"{about['heading']}: {', '.join(values)}", WIDTH, subsequent_indent="  ")


def _verdict(entry: Mapping[str, Any], patients: int) -> str:
    ratio, stored = entry["spread_over_error"], entry["verdict"]
    size = (
        "too small" if ratio < _ABOUT_RIGHT[0] else "too large" if ratio > _ABOUT_RIGHT[1] else "about right"
    )
    sentence = f"over the whole image its standard deviation is {size}, at {ratio**0.5:.2f} times the error"
    if patients < ENOUGH_PATIENTS:
        sentence += f", but that is for only {counted(patients, 'patient')}"
    is_repeat = (
        stored.startswith(("too narrow", "too wide", "too few", "no miscalibration")) and ";" not in stored
    )
    return f"{sentence}." if is_repeat else f"{stored}. {sentence[0].upper()}{sentence[1:]}."


def next_step(store: Store, summary: Mapping[str, Any]) -> str:
    """Say where the picture is, and which command would tell the most now."""
    label, entry = next(iter(summary["solvers"].items()))
    run, needed = shlex.quote(str(store.path)), patients_needed(0.9)
    if summary["synthetic"]:
        step = "These were phantoms. To run on your own scans, add --data with a folder of DICOM files."
    elif entry["calibration"]:
        step = f"To open the bounds in a viewer: uqdiff export {run} --solver {label}"
    elif summary["patients"] < needed:
        step = f"Intervals that hold 90% of the true values need calibrating on {needed} or more patients. "
        step += "Run on those with --data and --cases."
    else:
        step = f"For intervals that hold 90% of the true values: uqdiff calibrate {run} --solver {label}"
    kind = (
        "lesions" if any(one.get("inserted") and not one["case"] for one in entry["regions"]) else "overview"
    )
    picture = store.path / "figures" / f"{kind}_{label}_case0.png"
    return f"Picture: {picture}\nAll metrics: uqdiff report {run}\nNext: {step}"
