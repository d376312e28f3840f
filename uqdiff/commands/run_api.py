"""The functions at the top of the package that start from finished draws, and make none."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uqdiff.commands.options import Assignments, CommonOptions, StrPath, UserPath, read_assignments, split
from uqdiff.intervals.calibration import Level
from uqdiff.support.errors import UqdiffError
from uqdiff.support.names import choose
from uqdiff.support.settings import CountOrZero, build, settings

if TYPE_CHECKING:
    from uqdiff.runs.run import Run

FORMATS = ("nifti", "dicom", "tiff")


@settings
class _ScoreOptions(CommonOptions):
    calibration: UserPath | None = None
    roi: UserPath | None = None


@settings
class _RunOptions:
    run: UserPath
    solver: str | None = None
    out: UserPath | None = None
    level: Level = 0.9
    draws: CountOrZero = 0


def _run_options(run: "StrPath | Run", **flags: Any) -> _RunOptions:
    given = {name: value for name, value in flags.items() if value is not None}
    return build(_RunOptions, given | {"run": getattr(run, "path", run)}, "")


def score(
    file: StrPath | None = None,
    *,
    samples: Any = None,
    truth: Any = None,
    data_range: float | None = None,
    measurements: Any = None,
    operator: Any = None,
    noise: Any = None,
    patients: Any = None,
    label: str | None = None,
    calibration: StrPath | None = None,
    roi: StrPath | None = None,
    out: StrPath | None = None,
    set: Assignments | None = None,
    wandb: str | None = None,
) -> "Run":
    """Score draws that other code made, as `uqdiff score` does, and return them as a run.

    Args:
        file: An `.npz` file that holds the next seven arguments under their names. Give it or them.
        samples: The draws [N, K, ...] of N cases, channels first, as an array or a tensor.
        truth: The true images [N, ...], in the same units. With a calibration they may be left out.
        data_range: The largest value of an image whose least is 0. It adds PSNR and SSIM.
        measurements: Each case's measurement [N, m]. With `operator` and `noise`, it adds the misfit test and
            the variances in the observed and in the null space.
        operator: A matrix [m, n] on flattened images, or one of `uqdiff.operators`.
        noise: The standard deviation of each measured value, or a `uqdiff.noise.Gaussian`.
        patients: Each case's patient [N], as names or numbers. By default each case is a patient.
        label: The name of the draws in the summary. By default it is the file's stem, or "draws".
        calibration: A file from `calibrate`, which was fitted on draws that the same code made.
        roi: As in `evaluate`.
        out: The run's folder, by default runs/score-<hash>. Draws of the same truths can share one.
        set: The settings `regions.threshold` and `regions.contrast`, as in `evaluate`.
        wandb: "online", "offline" or "disabled".
    """
    given = {"samples": samples, "truth": truth, "data_range": data_range}
    given |= {"measurements": measurements, "operator": operator, "noise": noise, "patients": patients}
    arrays = {name: value for name, value in given.items() if value is not None}
    if (file is None) != bool(arrays) or not isinstance(file, str | os.PathLike | None):
        raise UqdiffError("Give score either an .npz file, or arrays as samples= and truth=.")
    flags = {"data": file, "calibration": calibration, "roi": roi, "out": out, "wandb": wandb}
    values, groups = split(read_assignments(set), flags, ["regions"])
    options = build(_ScoreOptions, values, "")
    from uqdiff.commands.error_bars import ErrorBars
    from uqdiff.commands.score import run_scoring

    error_bars = ErrorBars(options.calibration, options.roi, groups["regions"])
    return run_scoring(options.data, arrays, label, options.out, options.wandb, error_bars)


def calibrate(
    run: "StrPath | Run", *, solver: str | None = None, level: float | None = None, out: StrPath | None = None
) -> Path:
    """Fit intervals with a guarantee over patients as `uqdiff calibrate` does, and return their file.

    Args:
        run: A run that has truths, or its folder. Its patients must be like those that it will be used on.
        solver: The label of one of the run's solvers. It may be left out if there is only one.
        level: The share of true values that the intervals must hold, 0.9 by default. It takes at least
            1 / (1 - level) - 1 patients.
        out: The JSON file to write, by default calibration-<solver>.json in the run's folder.
    """
    options = _run_options(run, solver=solver, level=level, out=out)
    from uqdiff.commands.calibrate import run_calibration

    return run_calibration(options.run, options.solver, options.level, options.out)


def export(
    run: "StrPath | Run",
    *,
    format: str | None = None,
    solver: str | None = None,
    draws: int | None = None,
    out: StrPath | None = None,
) -> Path:
    """Write a solver's mean, deviation and bounds as `uqdiff export` does, and return their folder.

    Args:
        run: The run, or its folder.
        format: "nifti" (the default), "dicom" or "tiff".
        solver: The label of one of the run's solvers. It may be left out if there is only one.
        draws: How many of each case's draws to write too. By default it is none.
        out: The folder to write, by default <format>-<solver> in the run's folder.
    """
    options = _run_options(run, solver=solver, draws=draws, out=out)
    kind = choose("format", format or "nifti", FORMATS)
    from uqdiff.commands.export import run_export

    return run_export(options.run, kind, options.solver, options.draws, options.out)


def load_run(path: StrPath) -> "Run":
    """Open a stored run. This never imports a user's code.

    Args:
        path: The folder that `evaluate` or `score` wrote.
    """
    from uqdiff.runs.run import Run

    return Run(Path(path))
