"""What each statistic of the judge is called, and what it means when it is out of tolerance."""

from uqdiff.metrics.features import BANDS
from uqdiff.metrics.judge import Check

SUBJECTS = {
    "variance": "the total variance",
    "case_variance": "each case's variance",
    "misfit": "the misfit",
    "case_misfit": "each case's misfit",
    "mean": "the mean",
    "case_mean": "each case's mean",
    "spot": "the mean in small windows",
    "lesions": "the lesions' probabilities",
    "lesion_shape": "the lesions' contrast",
    "band": "the variance by singular band",
    "null": "the variance in the null space",
    "scale": "the variance by spatial scale",
    "zone": "the spread in sure and unsure pixels",
    "map": "the variance map",
    "tails": "the tails",
    "evenness": "how evenly the draws spread",
    "failed": "diverged draws",
}
_ZONES = {"1": "surest", "2": "second surest", "3": "second least sure", "4": "least sure"}


def finding(check: Check) -> str:
    """Describe a check that is out of tolerance."""
    value, number, more = check.value, check.name.partition(" ")[2], check.value > 1
    fit = f"{'underfits' if more else 'overfits'} the measurement"
    match check.kind:
        case "variance":
            return width(value, "the true variance")
        case "case_variance":
            return f"case {number} has {times(value, 'the true variance')}"
        case "misfit":
            return f"{fit}: χ² is {times(value, 'that of exact draws')}"
        case "case_misfit":
            return f"{fit} of case {number}: χ² is {times(value, 'that of exact draws')}"
        case "mean":
            return f"the mean is off by {value:.2f} deviations"
        case "case_mean":
            return f"the mean of case {number} is off by {value:.2f} deviations"
        case "spot":
            return f"a small spot in case {number} is off by {value:.1f} deviations"
        case "lesions":
            return f"the lesions' probabilities are off by {value:.2f}"
        case "lesion_shape":
            return f"lesions come at a partial contrast too {'often' if more else 'seldom'}"
        case "band":
            where = f"singular band {number} (1 is measured best, {BANDS} worst)"
            return f"wrong correlations: {where} has {times(value, 'its true variance')}"
        case "null":
            return f"the null space has {times(value, 'its true variance')}"
        case "scale":
            size = 2 ** int(number)
            return f"wrong correlations: details of {size} px have {times(value, 'their true variance')}"
        case "zone":
            return f"the {_ZONES[number]} quarter of the pixels has {times(value, 'its true spread')}"
        case "map":
            return f"the variance is in the wrong places: its map is off by {value:.0%}"
        case "tails":
            return f"wrong shape: typical values stray {times(value, 'as far as they should')}"
        case "evenness":
            return f"wrong shape: the draws' sizes vary {times(value, 'as much as they should')}"
        case _:
            return f"{value:.2%} of the draws diverged"


def times(ratio: float, of: str) -> str:
    if ratio < 1:
        return f"{ratio:.2g} {'times' if of.startswith(('as ', 'that ')) else 'of'} {of}"
    return f"{ratio:{'.3g' if ratio < 100 or ratio > 1e6 else ',.0f'}} times {of}"


def width(ratio: float, of: str) -> str:
    return f"too {'narrow' if ratio < 1 else 'wide'}: {times(ratio, of)}"
