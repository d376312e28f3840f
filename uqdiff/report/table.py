"""The summary as a table for the terminal."""

from typing import Any

# Heading, key and format. A column that is null in every row is left out.
_COLUMNS = (
    ("PSNR", "psnr_mean", ".2f"),
    ("+-", "psnr_std", ".2f"),
    ("of mean", "psnr_of_mean", ".2f"),
    ("SSIM", "ssim_mean", ".3f"),
    ("variance", "pixel_variance", ".2e"),
    ("coverage", "coverage", ".3f"),
    ("box PSNR", "box_psnr", ".2f"),
    ("box var", "box_variance", ".2e"),
    ("K", "draws", "d"),
    ("failed", "failed_draws", "d"),
    ("calls", "denoiser_calls", "d"),
    ("seconds", "seconds", ".1f"),
)


def headline(summary: dict[str, Any]) -> str:
    synthetic = " (synthetic data)" if summary["synthetic"] else ""
    return f"{summary['task']}{synthetic}: {summary['cases']} cases, {summary['draws']} draws each"


def format_table(summary: dict[str, Any]) -> str:
    baseline = summary["baseline"]
    scores = {"psnr_mean": baseline["psnr"], "ssim_mean": baseline["ssim"], "box_psnr": baseline["box_psnr"]}
    rows = [(baseline["name"], scores), *summary["solvers"].items()]
    columns = [column for column in _COLUMNS if any(row.get(column[1]) is not None for _, row in rows)]
    cells = [["", *(heading for heading, _, _ in columns)]]
    for label, row in rows:
        cells.append(
            [label, *("-" if row.get(key) is None else format(row[key], spec) for _, key, spec in columns)]
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in cells]
    return "\n".join([headline(summary), *lines])
