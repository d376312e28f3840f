"""The flags. Defaults live with the options, so that a config file can supply what a flag leaves out."""

import argparse
from typing import NoReturn

from uqdiff import __version__, configs
from uqdiff.solvers import SOLVERS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See --help.\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="uqdiff", description="Can I trust this solver's uncertainty?", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    about = "Train a diffusion prior. The same command again resumes."
    train = commands.add_parser("train", help=about, description=about, allow_abbrev=False)
    flag = train.add_argument
    flag("--task", metavar="NAME", help=f"{', '.join(configs.names('priors'))} (default: ct)")
    flag("--model", metavar="NAME", help="unet (default) or mixture")
    flag("--profile", metavar="NAME", help="small (64 px; the default) or paper")
    flag("--size", type=int, metavar="PX", help="image size (default: the profile's)")
    flag("--steps", type=int, metavar="N", help="training steps (default: the profile's)")
    _add_common(train, out="priors/<task>", example="train.lr=1e-3")

    about = "Run solvers K times on each case and report their uncertainty. The same command again resumes."
    evaluate = commands.add_parser("evaluate", help=about, description=about, allow_abbrev=False)
    flag = evaluate.add_argument
    flag("--task", metavar="NAME", help=f"{', '.join(configs.names('tasks'))} (default: ct)")
    flag("--solver", metavar="NAME[,NAME...]", help=f"{', '.join(SOLVERS)} or all (default)")
    flag("--prior", metavar="DIR", help="default: priors/<modality> if it exists, else the built-in mixture")
    flag("--cases", type=int, metavar="N", help="number of measurements (default: 4)")
    flag("--draws", type=int, metavar="K", help="draws per case, at least 2 (default: 100)")
    flag("--batch", type=int, metavar="B", help="draws computed at once; changes no draw")
    _add_common(evaluate, out="runs/<task>-<hash>", example="task.views=30 solver.steps=20")
    return parser


def _add_common(parser: argparse.ArgumentParser, out: str, example: str) -> None:
    flag = parser.add_argument
    flag("--data", metavar="DIR", help="default: data/<data set> if it exists, else built-in phantoms")
    flag("--devices", type=int, metavar="N", help="GPUs, or CPU processes where there is none (default: 1)")
    flag("--seed", type=int, metavar="S", help="default: 0")
    flag("--out", metavar="DIR", help=f"default: {out}")
    flag("--config", metavar="FILE.yaml", help="options and settings; --set and flags override it")
    flag("--set", nargs="+", action="extend", metavar="KEY=VALUE", help=f"settings, such as {example}")
    flag("--wandb", metavar="MODE", help="online, offline or disabled (default: online if logged in)")
