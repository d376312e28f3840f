"""The benchmark's suites, as configs/suites gives them."""

from typing import Any

from uqdiff import configs
from uqdiff.commands.options import BUILT_IN
from uqdiff.support.names import choose

Part = dict[str, Any]  # the options and settings of one run of `evaluate`


def exams_of(suite: str) -> dict[str, dict[str, Part]]:
    """Return a suite's exams by name, each with its parts by name."""
    exams = configs.load("suites", choose("suite", suite, configs.names("suites")))
    included = exams.pop("includes", None)
    for part in (part for parts in exams.values() for part in parts.values()):
        part["prior"] = BUILT_IN + part["prior"]
    return (exams_of(included) if included else {}) | exams


def parts_of(suite: str) -> dict[str, Part]:
    """Return the parts of all of a suite's exams, by name."""
    return {name: part for parts in exams_of(suite).values() for name, part in parts.items()}
