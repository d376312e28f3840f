"""The public functions. Each checks its options before it imports PyTorch."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from uqdiff.options import Assignments, CommonOptions, StrPath
from uqdiff.settings import build

if TYPE_CHECKING:
    from uqdiff.store.run import Run


def train(
    *,
    task: str | None = None,
    model: str | None = None,
    data: StrPath | None = None,
    profile: str | None = None,
    size: int | None = None,
    steps: int | None = None,
    devices: int | None = None,
    seed: int | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    set: Assignments | None = None,
    wandb: str | None = None,
) -> Path:
    """Train a prior as `train.py` does, and return its folder.

    None leaves an option to `config` or to its default. `set` is a mapping such as {"train.lr": 1e-3},
    or a list of "KEY=VALUE" strings. Raises UqdiffError on bad input.
    """
    flags = {name: value for name, value in locals().items() if name not in ("config", "set")}
    from uqdiff.commands.train_options import plan_training

    plan = plan_training(flags, config, set)
    from uqdiff.commands.train import run_training

    return run_training(plan)


def evaluate(
    *,
    task: str | None = None,
    solver: Any = None,
    preset: str | None = None,
    data: StrPath | None = None,
    prior: Any = None,
    operator: Any = None,
    measurement: StrPath | None = None,
    cases: int | None = None,
    draws: int | None = None,
    batch: int | None = None,
    precision: str | None = None,
    devices: int | None = None,
    seed: int | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    set: Assignments | None = None,
    wandb: str | None = None,
) -> "Run":
    """Draw, score and report as `evaluate.py` does, and return the run.

    None leaves an option to `config` or to its default. `set` is a mapping such as {"task.views": 30},
    or a list of "KEY=VALUE" strings. Beside what their flags take, `solver` may be an object or a list,
    `prior` a callable, and `operator` a matrix or a function (docs/extending.md).
    Raises UqdiffError on bad input.
    """
    flags = {name: value for name, value in locals().items() if name not in ("config", "set")}
    from uqdiff.commands.evaluate_options import plan_evaluation

    plan = plan_evaluation(flags, config, set)
    from uqdiff.commands.evaluate import run_evaluation

    return run_evaluation(plan)


def score(file: StrPath, *, out: StrPath | None = None, wandb: str | None = None) -> "Run":
    """Score the draws in an `.npz` file as `uqdiff score` does, and return the run."""
    options = build(CommonOptions, {"data": file, "out": out, "wandb": wandb}, "")
    from uqdiff.commands.score import run_scoring

    return run_scoring(Path(file).expanduser(), options.out, options.wandb)


def tune(
    *,
    task: str | None = None,
    solver: Any = None,
    metric: str | None = None,
    trials: int | None = None,
    data: StrPath | None = None,
    prior: Any = None,
    operator: Any = None,
    cases: int | None = None,
    draws: int | None = None,
    batch: int | None = None,
    precision: str | None = None,
    seed: int | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    set: Assignments | None = None,
) -> Path:
    """Choose solver settings as `uqdiff tune` does, and return the config file. Options are `evaluate`'s."""
    flags = {name: value for name, value in locals().items() if name not in ("config", "set")}
    from uqdiff.commands.tune_options import plan_tuning

    plan = plan_tuning(flags, config, set)
    from uqdiff.commands.tune import run_tuning

    return run_tuning(plan)


def load_run(path: StrPath) -> "Run":
    """Open the folder that `evaluate` wrote."""
    from uqdiff.store.run import Run

    return Run(Path(path).expanduser())
