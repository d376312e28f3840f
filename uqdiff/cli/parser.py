"""The flags. Defaults live with the options, so that a config file can supply what a flag leaves out."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from uqdiff import __version__, configs
from uqdiff.solvers import SOLVERS

Flag = Callable[..., object]
_DATA = "default: data/<data set> if it exists, else built-in phantoms"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See --help.\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="uqdiff", description="Can I trust this solver's uncertainty?", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, about: str, out: str, kind: str = "DIR") -> Flag:
        flag = commands.add_parser(name, help=about, description=about, allow_abbrev=False).add_argument
        flag("--out", metavar=kind, help=f"default: {out}")
        return flag

    flag = command("train", "Train a diffusion prior. The same command again resumes.", "priors/<task>")
    flag("--task", metavar="NAME", help=f"{', '.join(configs.names('priors'))} (default: toy)")
    flag("--model", metavar="NAME", help="unet (default), mixture or sparse; the toy has an mlp")
    flag("--profile", metavar="NAME", help="small (64 px; the default) or paper")
    flag("--size", type=int, metavar="PX", help="image size (default: the profile's)")
    flag("--steps", type=int, metavar="N", help="training steps (default: the profile's)")
    _add_settings(flag, "train.lr=1e-3")
    _add_devices(flag)
    _add_wandb(flag)

    about = "Run solvers K times on each case and report their uncertainty. The same command again resumes."
    flag = command("evaluate", about, "runs/<task>-<hash>; a stored run supplies what is left unsaid")
    _add_experiment(flag, draws=100)
    _add_evaluation(flag)
    _add_error_bars(flag)

    about = "Fit intervals with a guarantee over patients, on a run that has truths."
    flag = command("calibrate", about, "RUN/calibration-<solver>.json", "FILE.json")
    _add_stored_solver(flag)
    flag("--level", type=float, metavar="P", help="the share of true values to hold (default: 0.9)")

    flag = command("export", "Write the mean, deviation and bounds for a viewer.", "RUN/<format>-<solver>")
    _add_stored_solver(flag)
    flag("--format", metavar="NAME", help="nifti (default), dicom or tiff")
    flag("--draws", type=int, metavar="K", help="also write the first K draws of each case")

    about = (
        "Examine a solver against true posteriors, beside the built-in ones. It needs no data, and resumes."
    )
    flag = command("benchmark", about, "scorecards/<suite>-seed<seed>")
    flag("--solver", metavar="NAME[,NAME...]", help=f"file.py:Class, {', '.join(SOLVERS)} or all")
    flag(
        "--suite",
        metavar="NAME",
        help="quick (CT at 32 px; the default) or full (also 64 px, MRI, scattering, pictures)",
    )
    flag(
        "--preset",
        metavar="NAME[,NAME]",
        help="of built-in solvers: tuned (default), calibrated or published",
    )
    flag("--batch", type=int, metavar="B", help="draws at once (default: by the free memory)")
    _add_settings(flag, "solver.steps=50", data=None)
    _add_ksd(flag)
    _add_devices(flag)
    _add_wandb(flag)

    flag = command("rerun", "Repeat a run from its manifest, and compare the draws.", "RUN-rerun")
    flag("run", metavar="RUN", help="the run's folder; code that its manifest names is imported")
    flag("--solver", metavar="NAME[,NAME...]", help="the labels to repeat (default: all of the run's)")
    for name in ("prior", "data", "measurement", "operator"):
        flag(f"--{name}", metavar="PATH", help=f"where the {name} is, if it has moved")
    flag("--batch", type=int, metavar="B", help="draws at once (default: by the free memory)")
    _add_devices(flag)
    _add_wandb(flag)

    flag = command("report", "Make tables, figures and an HTML page from stored runs.", "reports/<hash>")
    flag("runs", nargs="+", metavar="RUN", help="a run's folder, or a folder with runs below it")

    flag = command("sweep", "Evaluate at several values of a setting, and plot it.", "sweeps/<key>-<hash>")
    presets = f"a preset ({', '.join(configs.names('sweeps'))}) or any setting, as in task.views=10,20,40"
    flag("over", nargs="+", metavar="KEY=V1,V2", help=f"{presets}; several move together")
    _add_experiment(flag, draws=100)
    _add_evaluation(flag)

    flag = command("study", "Train, run and report all that the paper does. It resumes.", "studies/<profile>")
    flag("--profile", metavar="NAME", help="small (64 px; the default) or paper")
    flag("--model", metavar="NAME", help="mixture or unet (default: mixture when small, else unet)")
    flag("--cases", type=int, metavar="N", help="per task (default: the profile's)")
    flag("--draws", type=int, metavar="K", help="per case (default: the profile's)")
    flag("--dry-run", action="store_const", const=True, help="only print the estimate of time and disk")
    folders = "holds lidc/, lung_pet_ct_dx/, fastmri/ and scatter/ (default: data/, else built-in phantoms)"
    _add_settings(flag, "tasks=[ct,ct_ood] precision=bf16", folders)
    _add_devices(flag)
    _add_wandb(flag)

    about = "Save a W&B workspace that compares evaluations."
    flag = commands.add_parser("workspace", help=about, description=about, allow_abbrev=False).add_argument
    flag("entity", help="your W&B user or team")

    flag = command("score", "Score draws that other code made.", "runs/score-<hash>")
    flag("file", metavar="FILE.npz", help="holds samples [N, K, ...] and truth [N, ...]")
    flag("--label", metavar="NAME", help="the draws' name in the summary (default: the file's stem)")
    flag("--set", nargs="+", action="extend", metavar="KEY=VALUE", help="such as regions.threshold=0.5")
    _add_error_bars(flag)
    _add_wandb(flag)

    flag = command(
        "tune", "Choose solver settings on validation cases, and write a config. It resumes.", "tuned/<task>"
    )
    _add_experiment(flag, draws=2)
    flag(
        "--metric",
        metavar="NAME",
        help="psnr (default), distance, crps, ssim, rmse, psnr_of_mean, rmse_of_mean",
    )
    flag("--suite", metavar="NAME", help="tune for distance on validation cases like a benchmark suite's")
    flag(
        "--passes",
        type=int,
        metavar="N",
        help="the budget of one draw (default: 150 for distance, else none)",
    )
    flag("--trials", type=int, metavar="N", help="per solver (default: 20)")
    _add_settings(flag, "solver.steps=50 search.zeta=[0.01,1.0]")
    _add_device(flag)
    return parser


def _add_experiment(flag: Flag, draws: int) -> None:
    flag("--task", metavar="NAME", help=f"{', '.join(configs.names('tasks'))} (default: toy_identity)")
    flag("--solver", metavar="NAME[,NAME...]", help=f"{', '.join(SOLVERS)}, module:Class or all (default)")
    built_in = ", ".join(configs.names("references"))
    default = "default: priors/<domain> if it exists, else the built-in mixture"
    flag(
        "--prior",
        metavar="DIR",
        help=f"or a file of weights, a hub ID, module:denoiser, or one of {built_in} ({default})",
    )
    flag("--operator", metavar="FILE.npy", help="your own matrix, or module:function, in place of the task's")
    flag("--cases", type=int, metavar="N", help="number of measurements (default: 20 on the toy, else 4)")
    flag("--draws", type=int, metavar="K", help=f"draws per case (default: {draws})")
    flag(
        "--batch", type=int, metavar="B", help="draws at once (default: by the free memory); changes no draw"
    )
    flag("--precision", metavar="NAME", help="of the network alone: fp32 (default) or bf16")


def _add_evaluation(flag: Flag) -> None:
    flag(
        "--preset", metavar="NAME", help="solver settings: tuned (for PSNR; default), calibrated or published"
    )
    _add_ksd(flag)
    flag("--measurement", metavar="FILE", help="your own measurement, with no truth (.npy or .npz)")
    _add_settings(flag, "task.views=30 solver.steps=20")
    _add_devices(flag)
    _add_wandb(flag)


def _add_error_bars(flag: Flag) -> None:
    flag("--calibration", metavar="FILE", help="from `uqdiff calibrate`; gives intervals that hold")
    flag(
        "--roi",
        metavar="FILE",
        help="regions to read: boxes (.json, .yaml, .csv) or a mask (.npy, .png, .nii)",
    )


def _add_stored_solver(flag: Flag) -> None:
    flag("run", metavar="RUN", help="the run's folder")
    flag("--solver", metavar="LABEL", help="needed if the run has several")


def _add_settings(flag: Flag, example: str, data: str | None = _DATA) -> None:
    if data:
        flag("--data", metavar="DIR", help=data)
    flag("--seed", type=int, metavar="S", help="default: 0")
    flag("--config", metavar="FILE.yaml", help="options and settings; --set and flags override it")
    flag("--set", nargs="+", action="extend", metavar="KEY=VALUE", help=f"settings, such as {example}")


def _add_ksd(flag: Flag) -> None:
    flag("--ksd", action="store_const", const=True, help="also compute Score-KSD")


def _add_device(flag: Flag) -> None:
    flag("--device", metavar="NAME", help="cpu or cuda (default: cuda if a GPU works)")


def _add_devices(flag: Flag) -> None:
    _add_device(flag)
    flag("--devices", type=int, metavar="N", help="how many GPUs, or CPU processes (default: 1)")


def _add_wandb(flag: Flag) -> None:
    flag("--wandb", metavar="MODE", help="online, offline or disabled (default: online if logged in)")
