"""Write docs/api.md from the docstrings of the public API: python docs/make_api.py"""

import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PACKAGES = (
    *("uqdiff", "uqdiff.solvers", "uqdiff.operators", "uqdiff.noise", "uqdiff.priors", "uqdiff.domains"),
    *("uqdiff.metrics", "uqdiff.tasks", "uqdiff.datamodules", "uqdiff.lightning", "uqdiff.observation"),
    *("uqdiff.rng", "uqdiff.deepinverse"),
)
# The methods and properties that belong to the API. All others are internal, or Lightning's or PyTorch's.
MEMBERS = {
    "Run": "path cases solvers summary samples truth interval boxes to_dataframe",
    "Solver": "sample",
    "Problem": "shape misfit_gradient",
    "Operator": "forward measurement_size norm why_not_spectral spectral",
    "LinearOperator": "adjoint",
    "ParallelBeam": "fbp",
    "FanBeam": "fbp",
    "MultiCoil": "undersample",
    "Noise": "level sample log_prob whitening",
    "Prior": "shape __call__",
    "Mixture": "sample",
    "Domain": "to_prior to_data to_physical view",
    "ImageDataModule": "cases prior_of split",
    "DenoiserTraining": "prior",
    "PosteriorSampling": "predict_step",
    "Rng": "normal uniform",
}
OPENING = """# API reference

This page lists the whole public API. `python docs/make_api.py` writes it from the docstrings. A program that
uses only these names keeps working in later releases. The [tutorial](tutorial.md) shows them in use.

Images are [C, H, W], and batches [B, C, H, W]. A measurement has m real values, and a run has N cases of K
draws each. [Units](architecture.md#units) explains the data's units and the prior's. Bad input raises
`UqdiffError`, except that a class of settings, such as a solver, raises `ValueError` for a bad setting.
"""


def public(package: str) -> dict[str, Any]:
    module = importlib.import_module(package)
    return {name: getattr(module, name) for name in module.__all__}


def parameters(item: Any) -> dict[str, str]:
    """Return each argument's name, with the text that stands for it in a signature."""
    if isinstance(item, type) and dataclasses.is_dataclass(item):
        fields = {field.name: field.default for field in dataclasses.fields(item)}
        defaults = {name: ... if value is dataclasses.MISSING else value for name, value in fields.items()}
    elif hasattr(item, "_fields"):  # a named tuple
        defaults = dict.fromkeys(item._fields, ...)
    elif isinstance(item, type) and not inspect.isfunction(inspect.getattr_static(item, "__init__")):
        return {}
    else:
        found = inspect.signature(item).parameters
        defaults = {name: ... if p.default is p.empty else p.default for name, p in found.items()}
    simple = (type(None), int, float, str, tuple)
    return {
        name: f"{name}={value!r}" if isinstance(value, simple) else name
        for name, value in defaults.items()
        if name != "self"
    }


def parsed(item: Any) -> tuple[str, dict[str, str]]:
    """Split a docstring into its prose and the meaning of each argument."""
    prose, _, rest = inspect.cleandoc(item.__doc__ or "").partition("\n\nArgs:\n")
    listed, _, returns = rest.partition("\n\nReturns:\n")
    meanings = {
        name: " ".join(text.split()) for name, text in re.findall(r"(\w+): (.*(?:\n {8}.*)*)", listed)
    }
    return prose + (f"\n\n**Returns:** {' '.join(returns.split())}" if returns else ""), meanings


def section(name: str, item: Any) -> Iterator[str]:
    prose, meanings = parsed(item)
    yield f"### {name}\n\n`{name}({', '.join(parameters(item).values())})`\n\n{prose}"
    if meanings:
        rows = [f"| `{key}` | {text.replace('|', '&#124;')} |" for key, text in meanings.items()]
        yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows])
    lines = []
    for member in MEMBERS.get(name, "").split():
        value = inspect.getattr_static(item, member)
        call = f"({', '.join(parameters(value).values())})" if inspect.isfunction(value) else ""
        lines.append(f"- `.{member}{call}`: {' '.join(value.__doc__.split())}")
    if lines:
        yield "\n".join(lines)


def page() -> str:
    contents = " · ".join(f"[{package}](#{package.replace('.', '')})" for package in PACKAGES)
    parts = [OPENING.strip(), contents]
    for package in PACKAGES:
        parts.append(f"## {package}")
        parts += [part for name, item in public(package).items() for part in section(name, item)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
