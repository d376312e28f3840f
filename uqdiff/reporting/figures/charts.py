"""The paper's Figures 3, 4 and 5 from a summary, coloured by family."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from uqdiff.metrics.pixels import expected_coverage
from uqdiff.reporting.figures.style import DASHED, guide, literal, log_axis, number
from uqdiff.reporting.results import headline, title
from uqdiff.runs.store import entries_of

Summary = Mapping[str, Any]
# Okabe and Ito's palette, which colour-blind readers can tell apart.
FAMILY_COLOURS = {
    "posterior-targeting": "#0072B2",
    "heuristic": "#E69F00",
    "MAP-like": "#CC79A7",
    "custom": "#009E73",
    "exact": "#777777",
}
_MARKERS = "osD^vP<>Xph*"


def coverage_chart(summary: Summary) -> Figure:
    """Plot coverage as bars, and the width of the intervals as dots (the paper's Figure 3)."""
    figure, axes, entries = _bar_figure(summary)
    _bars(axes, entries, "coverage", 0, 0.7)
    right = expected_coverage(summary["draws"])
    axes.axhline(right, **DASHED)
    axes.set(ylabel="coverage of mean ± 1.96 SD", ylim=(0, 1.05))
    widths = _dots(axes, entries, "interval_width", "mean interval width")
    widths.set_ylim(0, 1.5 * widths.get_ylim()[1])
    line = guide(f"right at K = {summary['draws']}: {right:.2f}")
    _legend(figure, entries, line, _dot("interval width"))
    return figure


def subspace_chart(summary: Summary) -> Figure:
    """Plot the observed and the null variance as bars, and their ratio as dots (the paper's Figure 4)."""
    figure, axes, entries = _bar_figure(summary)
    _bars(axes, entries, "var_observed", -0.19, 0.38)
    _bars(axes, entries, "var_null", 0.19, 0.38, hatch="///", alpha=0.55)
    axes.set_ylabel("mean variance per direction")
    ratios = _dots(axes, entries, "null_over_observed", "null / observed")
    log_axis(ratios, "y")
    key = partial(Patch, fc="white", ec="black")
    keys: list[Any] = [key(label="observed"), key(hatch="///", label="null"), _dot("null / observed")]
    if analytic := (summary["exact"] or {}).get("analytic"):
        for name in ("var_observed", "var_null"):
            axes.axhline(analytic[name], **DASHED)
        ratios.axhline(analytic["null_over_observed"] or math.nan, color="black", linewidth=1)
        keys += [guide("analytic variances", "--"), guide("analytic ratio", "-")]
    _legend(figure, entries, *keys)
    return figure


def accuracy_chart(summary: Summary) -> Figure:
    """Plot RMSE against coverage, or against the ratio of null to observed variance (Figure 5)."""
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes, entries = figure.subplots(), _by_family(summary)
    has_null = any(entry["null_over_observed"] for entry in entries.values())
    key = "null_over_observed" if has_null else "coverage"
    for i, (label, entry) in enumerate(entries.items()):
        style: Any = {"color": FAMILY_COLOURS[entry["family"]], "marker": _MARKERS[i % len(_MARKERS)]}
        point = number(entry, key), number(entry, "rmse_of_mean")
        axes.scatter(
            *point, s=70, label=_name(label, entry), edgecolors="k", linewidths=0.5, alpha=0.85, **style
        )
    analytic = (summary["exact"] or {}).get("analytic") or {}
    right = analytic.get(key) if has_null else expected_coverage(summary["draws"])
    if right:
        axes.axvline(right, **DASHED, label="analytic" if has_null else "right at this K")
    axes.set(xlabel="null / observed variance" if has_null else "coverage", ylabel="RMSE of the mean")
    if has_null:
        log_axis(axes, "x")
    axes.set_title(headline(summary), fontsize=10)
    figure.legend(loc="outside right upper", fontsize=9, frameon=False)
    _legend(figure, entries, columns=5)
    return figure


def _by_family(summary: Summary) -> dict[str, Any]:
    order = list(FAMILY_COLOURS)
    return dict(sorted(entries_of(summary).items(), key=lambda item: order.index(item[1]["family"])))


def _name(label: str, entry: Mapping[str, Any]) -> str:
    return literal(title(label, entry))


def _bar_figure(summary: Summary) -> tuple[Figure, Axes, dict[str, Any]]:
    entries = _by_family(summary)
    figure = Figure(figsize=(max(0.75 * len(entries) + 2, 7.5), 4.6), layout="constrained")
    axes = figure.subplots()
    axes.set_xticks(range(len(entries)), [_name(*item) for item in entries.items()], rotation=30, ha="right")
    axes.set_title(headline(summary), fontsize=10)
    return figure, axes, entries


def _bars(axes: Axes, entries: Mapping[str, Any], key: str, shift: float, width: float, **style: Any) -> None:
    """Plot a bar for each solver, with its 95% interval over cases."""
    values = np.array([number(entry, key) for entry in entries.values()])
    ends = np.array([entry["intervals"].get(key, [math.nan] * 2) for entry in entries.values()]).T
    colours = [FAMILY_COLOURS[entry["family"]] for entry in entries.values()]
    axes.bar(np.arange(len(values)) + shift, values, width, color=colours, yerr=abs(ends - values), **style)


def _dots(axes: Axes, entries: Mapping[str, Any], key: str, name: str) -> Axes:
    twin = axes.twinx()
    twin.plot([number(entry, key) for entry in entries.values()], "o", color="white", markeredgecolor="black")
    twin.set_ylabel(name)
    return twin


def _dot(label: str) -> Line2D:
    return Line2D([], [], marker="o", color="white", markeredgecolor="black", label=label)


def _legend(figure: Figure, entries: Mapping[str, Any], *keys: Any, columns: int = 4) -> None:
    families = dict.fromkeys(entry["family"] for entry in entries.values())
    handles = [*(Patch(color=FAMILY_COLOURS[name], label=name) for name in families), *keys]
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, fontsize=9, frameon=False)
