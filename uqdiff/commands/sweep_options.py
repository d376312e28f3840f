"""The options of `sweep`: one evaluation for each value, all checked before any runs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uqdiff import configs
from uqdiff.commands.evaluate_options import EvaluateOptions, EvaluatePlan, plan_evaluation
from uqdiff.commands.options import Assignments, CommonOptions, StrPath, read_assignments, read_config
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest
from uqdiff.support.names import canonical, unknown
from uqdiff.support.settings import build

MAX_POINTS = 50
_FREE = ("draws", "solver", "batch", "device", "devices", "wandb", "out")  # these name no new sweep


@dataclass(frozen=True)
class Point:
    values: tuple[Any, ...]  # one for each swept key
    name: str
    plan: EvaluatePlan


@dataclass(frozen=True)
class SweepPlan:
    axis: str
    points: list[Point]
    out: Path


def plan_sweep(
    over: Sequence[str], flags: Mapping[str, Any], config: StrPath | None, assignments: Assignments | None
) -> SweepPlan:
    """Each of `over` is a preset's name or KEY=V1,V2,... Several keys move together."""
    swept, defaults = _read(over)
    from_file, assigned = read_config(config), read_assignments(assignments)
    flags = {key: value for key, value in flags.items() if value is not None}
    given = from_file | assigned | flags
    for key in swept.keys() & {"out", *assigned, *flags}:
        raise UqdiffError(f"{key} is swept, so it cannot also be set.")
    if "out" not in given:  # the command names no run, so its points must not take these from their manifests
        lists_solvers = any(key.startswith("solvers.") for key in from_file)
        defaults = (
            {"draws": EvaluateOptions().draws} | ({} if lists_solvers else {"solver": "all"}) | defaults
        )
    defaults = {key: v for key, v in defaults.items() if key not in given and f"{key}.name" not in given}
    axis = " / ".join(swept)
    fixed = {key: str(value) for key, value in given.items() if key not in _FREE}
    out = build(CommonOptions, {"out": given.get("out")}, "").out
    out = out or Path("sweeps", f"{_folder(next(iter(swept)))}-{digest(axis, fixed)[:8]}")
    points = []
    for values in zip(*swept.values(), strict=True):
        name = " / ".join(dict.fromkeys(f"{v:g}" if isinstance(v, float) else str(v) for v in values))
        folder = out / _folder("_".join(map(str, values)), unique=True)
        settings = defaults | assigned | dict(zip(swept, values, strict=True))
        points.append(Point(values, name, plan_evaluation(flags | {"out": folder}, config, settings)))
    if any(a.values == b.values for i, a in enumerate(points) for b in points[:i]):
        raise UqdiffError(f"A value of {axis} is listed twice.")
    return SweepPlan(axis, points, out)


def _read(over: Sequence[str]) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    swept: dict[str, list[Any]] = {}
    defaults: dict[str, Any] = {}
    for item in over:
        key, equals, text = item.partition("=")
        if equals:
            swept |= read_assignments([f"{key}={text if text.lstrip().startswith('[') else f'[{text}]'}"])
        elif canonical(item) in configs.names("sweeps"):
            preset = configs.load("sweeps", canonical(item))
            swept, defaults = preset["over"] | swept, defaults | preset["defaults"]
        else:
            hint = "Or name a setting and its values, as in task.views=10,20,40."
            raise UqdiffError(f"{unknown('sweep', item, configs.names('sweeps'))} {hint}")
    counts = {len(values) for values in swept.values()}
    if len(counts) > 1:
        raise UqdiffError(f"{' and '.join(swept)} move together, so they need equally many values.")
    if not 2 <= (count := counts.pop()) <= MAX_POINTS:
        raise UqdiffError(f"A sweep takes 2 to {MAX_POINTS} values, separated by commas, not {count}.")
    return swept, defaults


def _folder(text: str, unique: bool = False) -> str:
    safe = re.sub(r"[^\w.-]+", "-", text).strip(".-")[-60:]
    return f"{safe}-{digest(text)[:6]}" if unique and (safe != text or not safe) else safe
