"""Measure the uncertainty of plug-and-play diffusion solvers.

docs/api.md lists the public API. Everything else is internal and may change.
"""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

_root = Path(__file__).parent.parent
if (_root / "pyproject.toml").is_file():  # a checkout: datamodules/ and configs/ sit beside us
    __path__.append(str(_root))

from uqdiff.commands.api import benchmark, evaluate, load_prior, rerun, train, tune  # noqa: E402
from uqdiff.commands.run_api import calibrate, export, load_run, score  # noqa: E402
from uqdiff.support.errors import UqdiffError  # noqa: E402

__all__ = [
    "Observation",
    "Run",
    "UqdiffError",
    "benchmark",
    "calibrate",
    "evaluate",
    "export",
    "load_prior",
    "load_run",
    "rerun",
    "sample",
    "score",
    "train",
    "tune",
]

if TYPE_CHECKING:
    from uqdiff.observation import Observation
    from uqdiff.runs.run import Run
    from uqdiff.sampling import sample
else:

    def __getattr__(name: str) -> Any:
        """Import the names that need PyTorch on first use, so that `--help` answers at once."""
        modules = {"Observation": "observation", "Run": "runs.run", "sample": "sampling"}
        if name not in modules:
            raise AttributeError(f"module 'uqdiff' has no attribute {name!r}")
        return resolve_name(f"uqdiff.{modules[name]}:{name}")
