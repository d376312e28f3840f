"""A task: a data set and an acquisition under one name, as a file in configs/tasks gives them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from uqdiff import configs
from uqdiff.domains import Domain, domain_class
from uqdiff.support.errors import choose
from uqdiff.support.settings import build, implied_values
from uqdiff.tasks.base import Acquisition


@dataclass(frozen=True)
class Task:
    name: str
    domain: type[Domain]
    dataset: str  # its name in the catalogue of data sets
    cases: int  # by default
    acquisition: Acquisition


def load_task(
    name: str, changes: Mapping[str, Any] | None = None, stored: Mapping[str, Any] | None = None
) -> Task:
    """Load a task with `changes` to its settings. A run's `stored` settings take the place of the file's."""
    name = choose("task", name, configs.names("tasks"))
    preset = configs.load("tasks", name)
    values = {**(preset["task"] if stored is None else stored), **(changes or {})}
    cls = resolve_name(preset["acquisition"])
    acquisition = build(cls, values if stored is None else implied_values(cls) | values, "task.")
    return Task(name, domain_class(preset["domain"]), preset["dataset"], preset["cases"], acquisition)
