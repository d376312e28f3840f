"""The public functions. Each checks its options before it imports PyTorch."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from uqdiff.options import Assignments, StrPath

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
    solver: str | Sequence[str] | None = None,
    data: StrPath | None = None,
    prior: StrPath | None = None,
    cases: int | None = None,
    draws: int | None = None,
    batch: int | None = None,
    devices: int | None = None,
    seed: int | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    set: Assignments | None = None,
    wandb: str | None = None,
) -> "Run":
    """Draw, score and report as `evaluate.py` does, and return the run.

    None leaves an option to `config` or to its default. `set` is a mapping such as {"task.views": 30},
    or a list of "KEY=VALUE" strings. Raises UqdiffError on bad input.
    """
    flags = {name: value for name, value in locals().items() if name not in ("config", "set")}
    from uqdiff.commands.evaluate_options import plan_evaluation

    plan = plan_evaluation(flags, config, set)
    from uqdiff.commands.evaluate import run_evaluation

    return run_evaluation(plan)


def load_run(path: StrPath) -> "Run":
    """Open the folder that `evaluate` wrote."""
    from uqdiff.store.run import Run

    return Run(Path(path).expanduser())
