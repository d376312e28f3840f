"""The command line, made from the options of the public functions."""

import argparse
from typing import Any, NoReturn

from uqdiff.api import COMMANDS
from uqdiff.support import VERSION
from uqdiff.support.declaring import Declaration, Group


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See --help.\n")


def make_parser() -> argparse.ArgumentParser:
    """A flag that is left out is None, so that a config file or a stored run can supply it."""
    parser = _Parser(prog="uqdiff", description="Can I trust this solver's uncertainty?", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for function in COMMANDS:
        about = (function.__doc__ or "").partition("\n\n")[0]  # the rest is for callers in Python
        command = commands.add_parser(function.__name__, help=about, description=about, allow_abbrev=False)
        command.set_defaults(function=function)
        groups = {group: command.add_argument_group(group) for group in Group}
        for name, option in vars(function)["options"].items():
            if option.metavar is not None:
                flag = f"--{name.replace('_', '-')}" if option.is_flag else name
                groups[option.group].add_argument(flag, help=option.help.replace("%", "%%"), **_kind(option))
    return parser


def _kind(option: Declaration) -> dict[str, Any]:
    if not option.metavar:
        return {"action": argparse.BooleanOptionalAction}
    return {"metavar": option.metavar} | ({"nargs": "+", "action": "extend"} if option.many else {})
