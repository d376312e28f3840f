"""The summary as a table for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from uqdiff.report.summary import rows

Column = tuple[str, str, str]  # heading, key, format. A column that is null in every row is left out.
_TRUST = (("var ratio", "variance_ratio", ".2f"), ("spread/err", "spread_over_error", ".2f"))
_COST = (("failed", "failed_draws", "d"), ("calls", "denoiser_calls", "d"), ("seconds", "seconds", ".1f"))
_IMAGES = (
    ("PSNR", "psnr_mean", ".2f"),
    ("+-", "psnr_std", ".2f"),
    ("of mean", "psnr_of_mean", ".2f"),
    ("SSIM", "ssim_mean", ".3f"),
    ("variance", "pixel_variance", ".2e"),
    ("coverage", "coverage", ".3f"),
    ("box PSNR", "box_psnr", ".2f"),
    ("box var", "box_variance", ".2e"),
    ("held out", "held_out_ratio", ".2f"),
)
_VECTORS = (
    ("RMSE", "rmse", ".3f"),
    ("of mean", "rmse_of_mean", ".3f"),
    ("coverage", "coverage", ".3f"),
    ("width", "interval_width", ".3f"),
    ("var obs", "var_observed", ".3g"),
    ("var null", "var_null", ".3g"),
    ("null/obs", "null_over_observed", ".3g"),
)


def headline(summary: Mapping[str, Any]) -> str:
    synthetic = " (synthetic data)" if summary["synthetic"] else ""
    return f"{summary['task']}{synthetic}: N = {summary['cases']} cases, K = {summary['draws']} draws each"


def format_table(summary: Mapping[str, Any]) -> str:
    baseline, solvers = summary["baseline"], rows(summary)
    scores = {"psnr_mean": baseline["psnr"], "ssim_mean": baseline["ssim"]}
    lines = [(baseline["name"], baseline | scores)] if baseline["rmse"] is not None else []
    lines += solvers.items()
    if summary["exact"]:
        lines.append(("analytic", summary["exact"]["analytic"]))
    has_psnr = any(row.get("psnr_mean") is not None for _, row in lines)
    has_truth = any(row.get("rmse") is not None for _, row in lines)
    columns = [*(_VECTORS if has_truth and not has_psnr else _IMAGES), *_TRUST, *_COST]
    if any(entry["draws"] != summary["draws"] for entry in solvers.values()):
        columns.append(("K", "draws", "d"))
    width = max(map(len, solvers), default=0)
    verdicts = [f"{label.ljust(width)}  {entry['verdict']}" for label, entry in solvers.items()]
    return "\n".join([headline(summary), *_aligned(lines, columns), "", *verdicts])


def _aligned(lines: Sequence[tuple[str, Mapping[str, Any]]], columns: Sequence[Column]) -> list[str]:
    columns = [column for column in columns if any(row.get(column[1]) is not None for _, row in lines)]
    cells = [["", *(heading for heading, _, _ in columns)]]
    for label, row in lines:
        cells.append(
            [label, *("-" if row.get(key) is None else format(row[key], spec) for _, key, spec in columns)]
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in cells]
