"""The benchmark's figures."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from uqdiff.report.lesions import reliability_figure
from uqdiff.report.scorecard import Scorecard
from uqdiff.report.spread import SpreadPanel
from uqdiff.report.style import literal, log_axis

_COLOURS = {True: "#117733", None: "#999933", False: "#CC3311"}  # by outcome
_LEAST_SHOWN = 0.1


def scorecard_figures(card: Scorecard) -> Iterator[tuple[str, str, Figure]]:
    """Yield each figure after its file's name and its caption."""
    yield "distances", "The distance on each exam", _distances(card)
    if figure := reliability_figure([result.summary for result in card.results]):
        yield "lesion_reliability", "The lesions' probabilities", figure
    for result in sorted(card.results, key=lambda result: result.name != "sparse"):
        panel = SpreadPanel(result.store, result.summary, 0, list(result.summary["solvers"]))
        yield f"panel_{result.name}", f"The first case of {result.name}", panel.figure()


def _distances(card: Scorecard) -> Figure:
    rows = card.ranked()
    figure = Figure(figsize=(2.8 * len(card.exams) + 2.6, 0.27 * len(rows) + 1.6), layout="constrained")
    grid = figure.subplots(1, len(card.exams), squeeze=False, sharey=True, sharex=True)[0]
    for axes, exam in zip(grid, card.exams, strict=True):
        for place, (_, entry, is_own) in enumerate(rows):
            if (result := entry["exams"].get(exam)) and result["interval"]:
                colour, ends = (
                    _COLOURS[result["matches"]],
                    [max(end, _LEAST_SHOWN) for end in result["interval"]],
                )
                axes.plot(ends, [place, place], color=colour)
                axes.plot(
                    result["distance"], place, "o", color=colour, fillstyle="full" if is_own else "none"
                )
        axes.axvline(1, color="black", linestyle="--", linewidth=1)
        axes.grid(axis="y", color="#eeeeee")
        axes.set_title(exam, fontsize=11)
    log_axis(grid[0], "x")
    names = [literal(f"{name} ({entry['network_passes']})") for name, entry, _ in rows]
    grid[0].set_yticks(range(len(rows)), names, fontsize=9)
    grid[0].set(ylim=(len(rows) - 0.5, -0.5), ylabel="solver (passes a draw)")
    figure.supxlabel(
        "distance from the true posterior, with its 95% interval; left of the line it matches", fontsize=10
    )
    return figure
