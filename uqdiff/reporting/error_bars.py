"""Calibrated intervals and regions, in words and in tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from uqdiff.conformal.calibration import MARKED, with_article
from uqdiff.conformal.pixels import ALL
from uqdiff.conformal.regions import SMALL
from uqdiff.domains import Domain
from uqdiff.reporting.results import title
from uqdiff.reporting.table_formats import Column, Table, Value

Entries = Mapping[str, Mapping[str, Any]]  # of a summary, by label
_OUTLINES = ("smaller", "larger")


def tissue_table(name: str, entries: Entries, domain: Domain) -> Table | None:
    """Set each group's coverage and width before calibration beside those after it."""
    calibrated = {
        title(k, entry): entry["calibration"] for k, entry in entries.items() if entry.get("calibration")
    }
    rows: list[list[Value]] = []
    notes = ["Before calibration, an interval is that of Student's t at the same level."]
    for solver, about in calibrated.items():
        by_truth = {f"true {group}": found for group, found in about.get("true_groups", {}).items()}
        for group, found in (about["groups"] | by_truth).items():
            widths = [domain.physical_scale * found[key] for key in ("width_before", "width")]
            rows.append(
                [solver, group, found["patients"], found["coverage_before"], found["coverage"], *widths]
            )
        notes += [f"{solver}: {text}" for text in calibration_sentences(about, domain)]
    if any(about.get("true_groups") for about in calibrated.values()):
        notes.append(
            'The guarantee is for groups by the reconstructed value. Those marked "true" go by the ground '
            "truth, and may be covered less."
        )
    width, spec = (f"width in {domain.unit}", ".0f") if domain.unit else ("width", ".3g")
    columns = [Column("solver"), Column("group"), Column("patients", "d")]
    columns += [Column(when, ".3f", "coverage") for when in ("before", "after")]
    columns += [Column(when, spec, width) for when in ("before", "after")]
    return (
        Table(name, "Pixel intervals, before and after calibration.", columns, rows, notes) if rows else None
    )


def calibration_sentences(about: Mapping[str, Any], domain: Domain) -> Iterator[str]:
    yield about["guarantee"].replace("as these ", "as the calibration's ") + " One patient may get less."
    rivals = {
        "One constant interval": about["constant_width"],
        "A constant for each group": about.get("group_constant_width"),
    }
    for rival, constant in rivals.items():
        if constant:
            ratio, width = about["groups"][ALL]["width"] / constant, domain.physical_scale * constant
            yield (
                f"{rival} would cover as much of this run with a width of {_amount(width, domain.unit)}. "
                f"These intervals are {abs(1 - ratio):.0%} {'narrower' if ratio < 1 else 'wider'}."
            )


def region_sentences(region: Mapping[str, Any]) -> Iterator[str]:
    """Describe one entry of a solver's `regions`. The first sentence gives its mean."""
    mean, unit = region["mean"], region["unit"]
    yield f"The mean under this {'box' if region.get('is_box') else 'mask'} is {_between(mean, unit)}."
    if reason := mean["withheld"]:
        yield f"Its interval is withheld. {reason}"
    else:
        fitted = region["calibrated_on"]
        like = (
            f"{MARKED} like it"
            if fitted == MARKED
            else f"regions of its size that read like {with_article(fitted)}"
        )
        yield f"That is a {100 * region['level']:g}% interval, calibrated on {like}."
    if (warning := region.get("warning")) and not reason:
        yield f"WARNING: {warning}"
    if moved := [
        f"{_amount(mean[k], unit)} if it is a pixel {k}" for k in _OUTLINES if mean.get(k) is not None
    ]:
        yield f"The mean depends on the outline: {', and '.join(moved)}."
    if region.get("is_box"):
        yield "A box includes whatever surrounds the lesion in it. For the lesion's mean, use a mask."
    if region["area"]:
        yield _about_area(region)
    if region["shown_share"] is not None and not region.get("is_box"):  # a box's edge is not the lesion's
        least = f"{_amount(region['visible_contrast'], unit)} {region['shown_as']}"
        yield (
            f"In {region['shown_share']:.0%} of the draws it is at least {least} than its surroundings. "
            "That is not the probability that it is real."
        )
    if region["measured_contrast"] is not None:
        whole, measured, supplied = (
            _amount(region[f"{part}contrast"], unit) for part in ("", "measured_", "supplied_")
        )
        yield f"Of its contrast of {whole}, {measured} was measured, and the prior supplied {supplied}."
    small = f" Below {SMALL} px its mean is mixed with its surroundings." if region["is_small"] else ""
    across = f", as a disc of {diameter:.1f} mm would" if (diameter := region.get("diameter_mm")) else ""
    yield f"It covers {region['pixels']:.1f} px{across}.{small}"


def _about_area(region: Mapping[str, Any]) -> str:
    """Only the region's own pixels count, so the area cannot exceed it."""
    unit, factor = ("mm²", region["pixel_mm2"]) if region["pixel_mm2"] else ("px", 1)
    whole, above = _amount(factor * region["pixels"], unit), _amount(region["threshold"], region["unit"])
    return f"Of its {whole}, the part above {above} is {_between(region['area'], unit, factor)}."


def region_table(name: str, entries: Entries) -> Table | None:
    rows: list[Sequence[Value]] = []
    ends, others = ("estimate", "low", "high", "truth"), ("contrast", "measured_contrast", "shown_share")
    for label, entry in entries.items():
        for region in entry.get("regions", ()):
            values = [(region[quantity] or {}).get(end) for quantity in ("mean", "area") for end in ends]
            about = [title(label, entry), region["case"], region["name"], region["pixels"]]
            values += [region["mean"].get(outline) for outline in _OUTLINES]
            fitted = region["calibrated_on"] or f"withheld: {region['mean']['withheld']}"
            rows.append([*about, *values, *(region[key] for key in others), fitted])
    columns = [Column("solver"), Column("case", "d"), Column("region"), Column("pixels", ".1f")]
    columns += [Column(end, ".4g", group) for group in ("mean", "area in px") for end in ends]
    columns += [Column(outline, ".4g", "mean if the mask is 1 px") for outline in _OUTLINES]
    columns += [*(Column(key.replace("_", " "), ".3g") for key in others), Column("calibrated on")]
    return Table(name, "The regions, with their intervals. CT is in HU.", columns, rows) if rows else None


def _between(interval: Mapping[str, Any], unit: str, factor: float = 1) -> str:
    estimate, low, high, true = (
        None if interval[key] is None else _amount(factor * interval[key], unit)
        for key in ("estimate", "low", "high", "truth")
    )
    truth = f" (the true value is {true})" if true else ""
    return f"{estimate}{truth}" if low == high else f"{estimate}, between {low} and {high}{truth}"


def _amount(value: float, unit: str) -> str:
    return f"{round(value) if unit in ('HU', 'mm²') else format(value, '.3g')} {unit}".rstrip()
