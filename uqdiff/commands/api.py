"""The functions at the top of the package. Each checks its options before it imports PyTorch."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uqdiff.commands.options import Assignments, CommonOptions, StrPath
from uqdiff.support.settings import build

if TYPE_CHECKING:
    from uqdiff.domains import Domain
    from uqdiff.priors.prior import Prior
    from uqdiff.runs.run import Run


def train(
    *,
    task: str | None = None,
    model: str | None = None,
    data: StrPath | None = None,
    profile: str | None = None,
    size: int | None = None,
    steps: int | None = None,
    device: str | None = None,
    devices: int | None = None,
    seed: int | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    set: Assignments | None = None,
    wandb: str | None = None,
) -> Path:
    """Train a prior as `train.py` does, and return its folder. None leaves an option at its default.

    Args:
        task: "toy" (the default), "ct", "ct_discs", "mri", "scatter" or "pictures".
        model: "unet" (the default), "mixture" or "sparse". The toy has an "mlp".
        data: The data set's folder. By default it is data/<data set> if that exists, else built-in phantoms.
        profile: "small" (the default) or "paper", which gives the size, the network and the schedule.
        size: The side of the images in pixels, in place of the profile's.
        steps: The number of training steps, in place of the profile's. A larger one trains on.
        device: "cpu" or "cuda". By default it is a GPU if one works.
        devices: The number of GPUs, or of CPU processes.
        seed: The seed, 0 by default.
        out: The folder to write, by default priors/<task>.
        config: A YAML file of options and settings, which the other arguments override.
        set: Settings, as a mapping such as {"train.lr": 1e-3} or as a list of "KEY=VALUE" strings.
        wandb: "online", "offline" or "disabled". By default W&B is online if you are logged in.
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
    calibration: StrPath | None = None,
    roi: StrPath | None = None,
    cases: int | None = None,
    draws: int | None = None,
    batch: int | None = None,
    precision: str | None = None,
    ksd: bool | None = None,
    device: str | None = None,
    devices: int | None = None,
    seed: int | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    set: Assignments | None = None,
    wandb: str | None = None,
) -> "Run":
    """Draw, score and report as `evaluate.py` does, and return the run.

    None leaves an option to `config`, then to the run that `out` already holds, then to its default.

    Args:
        task: A task's name, such as "ct_ood". The default is "toy_identity".
        solver: A name, `file.py:Class`, a class or an object; a list of these; or a mapping from labels to
            them. A name gets the task's preset, and an object keeps its own settings. The default is "all".
        preset: The settings of named solvers: "tuned" for PSNR (the default), "calibrated" or "published".
        data: The data set's folder. By default it is data/<data set> if that exists, else built-in phantoms.
        prior: Whatever `load_prior` takes or returns. By default it is priors/<domain> if that exists, else
            the built-in mixture.
        operator: A forward model in place of the task's: one of `uqdiff.operators`, a matrix [m, C * H * W]
            or its file, a function of images [B, C, H, W] in the data's units, or a DeepInverse `Physics`.
        measurement: An `.npy` or `.npz` file of your own measurements, which have no truth.
        calibration: A file from `calibrate`, which gives the run its intervals. Its K becomes the default.
        roi: A file of boxes, or a mask. Each region gets its mean and its area, with intervals.
        cases: The number of cases, N. A larger one adds to a stored run.
        draws: The number of draws of each case, K, by default 100. A larger one adds to a stored run.
        batch: How many draws are made at once. By default the free memory decides.
        precision: "fp32" (the default), or "bf16" for the network alone.
        ksd: Whether to compute Score-KSD too. It takes four more passes for each draw.
        device: "cpu" or "cuda". By default it is a GPU if one works.
        devices: The number of GPUs, or of CPU processes.
        seed: The seed of the measurement noise and of the draws, 0 by default.
        out: The run's folder, by default runs/<task>-<hash of its settings>.
        config: A YAML file of options and settings, which the other arguments override.
        set: Settings, as a mapping such as {"task.views": 30} or as a list of "KEY=VALUE" strings.
        wandb: "online", "offline" or "disabled". By default W&B is online if you are logged in.
    """
    flags = {name: value for name, value in locals().items() if name not in ("config", "set")}
    from uqdiff.commands.evaluate_options import plan_evaluation

    plan = plan_evaluation(flags, config, set)
    from uqdiff.commands.evaluate import run_evaluation

    return run_evaluation(plan)


def rerun(
    run: "StrPath | Run",
    *,
    out: StrPath | None = None,
    solver: Any = None,
    data: StrPath | None = None,
    prior: Any = None,
    operator: Any = None,
    measurement: StrPath | None = None,
    batch: int | None = None,
    device: str | None = None,
    devices: int | None = None,
    wandb: str | None = None,
) -> "Run":
    """Repeat a run from its manifest in another folder, say how far the draws differ, and return the new run.

    This imports any code that the manifest names, so repeat only runs that you trust.

    Args:
        run: The run, or its folder.
        out: The folder to write. By default it is the run's own, with `-rerun` added to its name.
        solver: The solvers to repeat, if not all, or those that were given as Python objects.
        data: The data set's folder, if it has moved.
        prior: The prior, if it has moved or was given as a Python object.
        operator: The operator, if it has moved or was given as a Python object.
        measurement: The measurements' file, if it has moved.
        batch: How many draws are made at once.
        device: "cpu" or "cuda". By default it is a GPU if one works.
        devices: The number of GPUs, or of CPU processes.
        wandb: "online", "offline" or "disabled".
    """
    flags = {name: value for name, value in locals().items() if name != "run"}
    from uqdiff.commands.rerun import run_again

    return run_again(build(CommonOptions, {"data": getattr(run, "path", run)}, "").data or Path(), flags)


def tune(
    *,
    task: str | None = None,
    solver: Any = None,
    metric: str | None = None,
    trials: int | None = None,
    suite: str | None = None,
    passes: int | None = None,
    data: StrPath | None = None,
    prior: Any = None,
    operator: Any = None,
    cases: int | None = None,
    draws: int | None = None,
    batch: int | None = None,
    precision: str | None = None,
    device: str | None = None,
    seed: int | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    set: Assignments | None = None,
) -> Path:
    """Choose solver settings on validation cases as `uqdiff tune` does, and return the config file.

    The same call again resumes an interrupted search.

    Args:
        task: As in `evaluate`.
        solver: As in `evaluate`.
        metric: What to optimise: "psnr" (the default), "distance", "crps", "ssim", "rmse",
            "psnr_of_mean" or "rmse_of_mean".
        trials: The number of settings that are tried for each solver, 20 by default.
        suite: A suite of `benchmark`, whose exams' validation cases take the place of a task and a prior.
        passes: The budget of passes for one draw, forward and backward. Each trial gets as many `steps` as
            fit in it. It is 150 for "distance", and otherwise there is none.
        data: As in `evaluate`. It must hold the prior's validation patients.
        prior: As in `evaluate`.
        operator: As in `evaluate`.
        cases: The number of validation cases.
        draws: The number of draws of each case in a trial: 2 by default, and 40 for "distance".
        batch: As in `evaluate`.
        precision: As in `evaluate`.
        device: As in `evaluate`.
        seed: The seed of the search and of the draws.
        out: A `.yaml` file to write, or a folder for `config.yaml`. By default it is tuned/<task>.
        config: As in `evaluate`.
        set: As in `evaluate`, and ranges to search, such as {"search.zeta": [0.01, 1.0]}.
    """
    flags = {name: value for name, value in locals().items() if name not in ("config", "set")}
    from uqdiff.commands.tune_options import plan_tuning

    plan = plan_tuning(flags, config, set)
    from uqdiff.commands.tune import run_tuning

    return run_tuning(plan)


def benchmark(
    solver: Any = None,
    *,
    suite: str | None = None,
    preset: str | None = None,
    batch: int | None = None,
    ksd: bool | None = None,
    device: str | None = None,
    devices: int | None = None,
    seed: int | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    set: Assignments | None = None,
    wandb: str | None = None,
) -> dict[str, Any]:
    """Examine solvers against true posteriors as `uqdiff benchmark` does, and return `benchmark.json`.

    It needs no data. The same call again resumes, and another solver with the same `out` joins the scorecard.

    Args:
        solver: As in `evaluate`, but it must be given, unless `config` lists solvers.
        suite: "quick" (the default) or "full".
        preset: The settings of named solvers, as in `evaluate`. "tuned,calibrated" runs each at both.
        batch: As in `evaluate`.
        ksd: As in `evaluate`.
        device: As in `evaluate`.
        devices: As in `evaluate`.
        seed: The seed that decides the cases and the draws, 0 by default.
        out: The folder to write, by default scorecards/<suite>-seed<seed>, with a hash of any settings.
        config: A YAML file of solver settings, such as `tune` writes.
        set: Solver settings, as a mapping such as {"solver.steps": 50} or as a list of "KEY=VALUE" strings.
        wandb: As in `evaluate`.
    """
    flags = {name: value for name, value in locals().items() if name not in ("config", "set")}
    from uqdiff.commands.benchmark_options import plan_benchmark

    plan = plan_benchmark(flags, config, set)
    from uqdiff.commands.benchmark import run_benchmark

    return run_benchmark(plan)


def load_prior(
    source: Any,
    domain: "str | Domain | None" = None,
    shape: Sequence[int] | None = None,
    value_range: Sequence[float] | None = None,
) -> "Prior":
    """Load a prior, to call as `prior(x, sigma)` or to give to `sample` and `evaluate`.

    Args:
        source: A folder that `train` wrote; a diffusers folder or hub ID; a file of EDM's, InverseBench's or
            guided-diffusion's weights; a `denoiser(x, sigma)`, itself or as `file.py:name`; or a built-in
            prior: "mixture", "sparse", "lesions" or "lesions_bright".
        domain: The kind of image, by the name that `train` has for it, or one of `uqdiff.domains`. A trained
            prior knows its own. Without it, a built-in prior is for CT, foreign weights are for pictures in
            [0, 1], and a denoiser is taken to work in the data's units.
        shape: The [C, H, W] of a denoiser that has no `shape` attribute, of guided-diffusion's weights, or of
            a built-in prior.
        value_range: The two values in the data's units that a foreign network sees as -1 and 1.
    """
    from uqdiff.commands.priors import load_for_user

    return load_for_user(source, domain, shape, value_range)
