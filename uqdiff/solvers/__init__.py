"""The built-in solvers. Each is imported on first use, so that listing them does not import PyTorch."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uqdiff.observation import Problem as Problem
    from uqdiff.solvers.base import Solver as Solver
    from uqdiff.solvers.daps import DAPS as DAPS
    from uqdiff.solvers.ddnm import DDNM as DDNM
    from uqdiff.solvers.ddrm import DDRM as DDRM
    from uqdiff.solvers.diffpir import DiffPIR as DiffPIR
    from uqdiff.solvers.dps import DPS as DPS
    from uqdiff.solvers.exact import Exact as Exact
    from uqdiff.solvers.fps import FPS as FPS
    from uqdiff.solvers.kinetic import Kinetic as Kinetic
    from uqdiff.solvers.mcgdiff import MCGDiff as MCGDiff
    from uqdiff.solvers.mmps import MMPS as MMPS
    from uqdiff.solvers.pigdm import PiGDM as PiGDM
    from uqdiff.solvers.pnpdm import PnPDM as PnPDM
    from uqdiff.solvers.reddiff import REDDiff as REDDiff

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
    "pigdm": "uqdiff.solvers.pigdm:PiGDM",
    "kinetic": "uqdiff.solvers.kinetic:Kinetic",
    "exact": "uqdiff.solvers.exact:Exact",
}
_PATHS = [*SOLVERS.values(), "uqdiff.solvers.base:Solver", "uqdiff.observation:Problem"]
_EXPORTS = {path.partition(":")[2]: path for path in _PATHS}

if not TYPE_CHECKING:
    __all__ = list(_EXPORTS)

    def __getattr__(name: str) -> Any:
        if name not in _EXPORTS:
            raise AttributeError(f"module 'uqdiff.solvers' has no attribute {name!r}")
        return resolve_name(_EXPORTS[name])


def built_in_name(solver: object) -> str | None:
    """Return the name in `SOLVERS` of a built-in class or of an object of it. A subclass has none."""
    cls = solver if isinstance(solver, type) else type(solver)
    return next((name for name, path in SOLVERS.items() if path == f"{cls.__module__}:{cls.__name__}"), None)


def solver_class(name: str) -> "type[Solver]":
    cls: type[Solver] = resolve_name(SOLVERS[name])
    return cls
