"""What each command calls. Options are checked before PyTorch is imported."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from uqdiff.commands import api, run_api
from uqdiff.commands.options import CommonOptions
from uqdiff.support.settings import build


def report(runs: list[str], out: str | None) -> None:
    paths = [build(CommonOptions, {"data": run}, "").data or Path() for run in runs]
    folder = build(CommonOptions, {"out": out}, "").out
    from uqdiff.commands.report import run_report

    run_report(paths, folder)


def sweep(over: list[str], config: str | None, set: list[str] | None, **flags: Any) -> None:
    from uqdiff.commands.sweep_options import plan_sweep

    plan = plan_sweep(over, flags, config, set)
    from uqdiff.commands.sweep import run_sweep

    run_sweep(plan)


def study(config: str | None, set: list[str] | None, **flags: Any) -> None:
    from uqdiff.commands.study_options import plan_study

    plan = plan_study(flags, config, set)
    from uqdiff.commands.study import run_study

    run_study(plan)


def workspace(entity: str) -> None:
    from uqdiff.report.workspace import save_workspace

    save_workspace(entity)


COMMANDS: dict[str, Callable[..., object]] = {
    command.__name__: command
    for command in (
        *(api.train, api.evaluate, api.benchmark, api.rerun, api.tune),
        *(run_api.score, run_api.calibrate, run_api.export),
        *(report, sweep, study, workspace),
    )
}
