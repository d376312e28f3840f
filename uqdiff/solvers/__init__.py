"""The solvers by name. They are imported on use, so that listing them does not import PyTorch."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uqdiff.solvers.base import Solver

SOLVERS = {
    "dps": "uqdiff.solvers.dps:DPS",
    "daps": "uqdiff.solvers.daps:DAPS",
    "ddrm": "uqdiff.solvers.ddrm:DDRM",
    "ddnm": "uqdiff.solvers.ddnm:DDNM",
    "diffpir": "uqdiff.solvers.diffpir:DiffPIR",
    "pnpdm": "uqdiff.solvers.pnpdm:PnPDM",
    "fps": "uqdiff.solvers.fps:FPS",
    "mcgdiff": "uqdiff.solvers.mcgdiff:MCGDiff",
    "reddiff": "uqdiff.solvers.reddiff:REDDiff",
    "mmps": "uqdiff.solvers.mmps:MMPS",
    "exact": "uqdiff.solvers.exact:Exact",
}


def solver_class(name: str) -> "type[Solver]":
    cls: type[Solver] = resolve_name(SOLVERS[name])
    return cls
