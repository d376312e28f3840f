"""A run's manifest, read from any released format. This imports nothing heavy.

Which options it stores is declared with each of them, in options.py.
"""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import field, fields
from pathlib import Path
from typing import Any

from uqdiff.options import EvaluateOptions
from uqdiff.support.declaring import Kept, declared
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest, read_versioned, write_json
from uqdiff.support.settings import build, plain, settings
from uqdiff.support.user_code import absolute, is_import_path

FORMAT = 4
MANIFEST, SUMMARY = "manifest.json", "summary.json"
PYTHON_OBJECT = "<Python object>"  # stands in a command for what has no name on a command line
FINGERPRINTS = "fingerprints"  # the key, in a run's identity, of those of a user's prior and operator
WITH_PHYSICS_OF = ", with the coils and noise of "  # in `Manifest.data`, after "samples of the prior"
OWN_DATA = "the user's data"

EXACT_MODELS = ("mixture", "sparse", "lesions")  # the kinds of prior that are no networks

SMOOTH_TRUTHS = (
    "The ground truths come from an earlier release's sampler. They are too smooth, so a right solver can "
    "fail on them. Start a new run for a verdict."
)

Json = dict[str, Any]


@settings
class CaseEntry:
    """What is known of a case, apart from its arrays."""

    patient: str
    name: str = ""
    boxes: list[tuple[int, int, int, int]] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)  # the hashes by which its patient is recognised
    regions: list[Json] = field(default_factory=list)  # the outlines that came with its data
    location: Json | None = None
    is_picked: bool = False  # from several slices of its patient, and not by the user

    @property
    def position(self) -> str:
        """The `name` if it says where the slice lies. Any other may be a file's, and so a patient's."""
        return self.name if re.fullmatch(r"(slice \d+|z = [-+.e\d]+ mm|, )+", self.name) else ""


@settings
class Command:
    """The latest command of a run, which supplies whatever a later one leaves unsaid."""

    folder: str  # in which it was given
    options: Json  # by name; the file has them beside the other fields
    solvers: dict[str, Json]  # by label: each one's "solver" and "settings"
    shape: tuple[int, int, int] | None = None  # this and the next two are the `prior.*` settings
    range: tuple[float, float] | None = None
    window: tuple[float, float] | None = None
    assumed: Json = field(default_factory=dict)  # the other `prior.*` settings, which are for a checkpoint
    distinct_positions: bool = False  # runs of release 0.1 may show one position twice

    def located(self, address: Any) -> Any:
        """If a file is no longer where it was, look for it as if its project had moved here."""
        if not isinstance(address, str) or exists(address) or not Path(address).is_relative_to(self.folder):
            return address
        return str(Path(address).relative_to(self.folder))


@settings
class Manifest:
    """A run may hold more cases and draws than the `cases` and `draws` that its latest command asked for."""

    identity: Json  # all that decides a draw, apart from the solver
    solvers: dict[str, Json]  # by label: each one's title, family, revision and hyperparameters
    asked: list[str]  # the exact sampler may be stored unasked
    cases: int
    draws: int
    case_counts: list[int]  # the rising numbers of cases that the run has had
    case_list: list[CaseEntry]
    command: Command | None  # None if other code made the draws
    domain: str
    synthetic: bool
    data: str  # where the cases came from, for people to read
    prior: Json | None  # the same for the prior
    versions: dict[str, str]
    id: str
    chunk: tuple[int, int]  # the most cases and draws in one file
    device: str | None = None
    calibrations: dict[str, Json] = field(default_factory=dict)  # by label
    roi: list[list[Json]] = field(default_factory=list)  # by case
    region_settings: Json = field(default_factory=dict)

    @property
    def short_id(self) -> str:
        return self.id[:8]

    @property
    def task(self) -> str:
        return str(self.identity["task"]["name"])

    @property
    def task_settings(self) -> Json:
        return {key: value for key, value in self.identity["task"].items() if key not in ("name", "modality")}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.identity["shape"])

    @property
    def seed(self) -> int:
        return int(self.identity["seed"])

    @property
    def fingerprints(self) -> Mapping[str, str | None]:
        """Those of a user's "prior" and "operator"."""
        return dict(self.identity.get(FINGERPRINTS, {}))

    @property
    def options(self) -> Json:
        """The options of `evaluate` that the run keeps, by name."""
        command = self.command
        return {name: command.located(value) for name, value in command.options.items()} if command else {}

    @property
    def scoring(self) -> list[Any]:
        """What decides the scores of given draws, apart from the user's metrics."""
        names = sorted(declared(EvaluateOptions, Kept.SCORING).keys() - {"metric", "calibration", "roi"})
        return [self.calibrations, self.roi, self.region_settings, *map(self.options.get, names)]

    @property
    def has_smooth_truths(self) -> bool:
        """Whether a network drew its ground truths down to the noise level 0.01 only, as release 0.2 did."""
        task, is_network = self.task_settings, (self.prior or {}).get("model") not in EXACT_MODELS
        return is_network and task["truth"] == "prior" and not task.get("truth_sigma_min")

    @property
    def has_patch_prior(self) -> bool:
        return (self.prior or {}).get("model") == "patch"

    @property
    def has_lesions(self) -> bool:
        """Whether the task inserts lesions."""
        return bool(self.task_settings.get("lesion_mm"))

    @property
    def wants_tv(self) -> bool:
        if (said := self.options.get("tv")) is not None:
            return bool(said)
        is_usual = self.has_patch_prior and self.domain == "ct" and "views" in self.task_settings
        is_usual |= self.has_lesions
        return bool(self.options.get("tv_weight")) or (is_usual and not self.identity["own_operator"])

    def write(self, folder: Path) -> None:
        stored = plain(self)
        if command := stored["command"]:
            command |= command.pop("options")
        write_json(folder / MANIFEST, {"format": FORMAT} | stored)


def anonymous_source(source: str, synthetic: bool) -> str:
    """Say where cases came from, without a path, which may name a patient."""
    drawn, _, physics = source.partition(WITH_PHYSICS_OF)
    if synthetic and (not physics or physics.startswith("built-in ")):
        return source
    return drawn + WITH_PHYSICS_OF + OWN_DATA if physics else OWN_DATA


def is_run(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read_manifest(path: Path) -> Manifest:
    """Return the manifest of the run in `path`. The file is left as it is."""
    if not is_run(path):
        raise UqdiffError(f"{path} is not a run: it holds no {MANIFEST}.")
    stored = read_versioned(path / MANIFEST, FORMAT)
    try:
        if (version := stored.pop("format")) == 1:
            stored = _from_format_1(stored)
        if version <= 2:
            _pin_kinetic(stored, path)
        for case in stored["case_list"]:  # release 0.1 knew a patient by name alone
            case.setdefault("marks", [digest("patient", case["patient"])])
        if odd := [label for label in (*stored["solvers"], *stored["asked"]) if Path(label).name != label]:
            raise UqdiffError(f"The label {odd[0]} would lead out of the run's folder.")
        return build(Manifest, stored | {"command": stored["command"] and _command(stored, path)}, "")
    except (UqdiffError, LookupError, TypeError, AttributeError) as error:
        reason = ""
        if isinstance(error, KeyError):
            reason = f"It has no {error}."
        elif isinstance(error, UqdiffError):
            reason = str(error)
        raise UqdiffError(f"{path / MANIFEST} is damaged or was not written by uqdiff. {reason}") from None


def _command(stored: Json, path: Path) -> Json:
    """Gather the options. Releases 0.1 and 0.2 kept some only in other places, and --ksd not at all."""
    identity, options = stored["identity"], dict(stored["command"])
    command = {one.name: options.pop(one.name) for one in fields(Command) if one.name in options}
    elsewhere = {"task": identity["task"]["name"]} | {name: identity[name] for name in ("seed", "precision")}
    elsewhere |= {"cases": stored["cases"], "draws": stored["draws"], "preset": options["preset"] or "tuned"}
    if "ksd" not in options and (path / SUMMARY).is_file():
        options["ksd"] = bool(re.search(rb'"score_ksd": \d', (path / SUMMARY).read_bytes()))
    return command | {"options": options | elsewhere}


def _pin_kinetic(stored: Json, path: Path) -> None:
    """Up to format 2, Kinetic took `sigma_trusted=None` to mean 0 with an exact prior. State that value."""
    for label, entry in stored["solvers"].items():
        if entry["solver"] != "kinetic" or entry["hyperparameters"].get("sigma_trusted", 0) is not None:
            continue
        scored = json.loads((path / SUMMARY).read_bytes())["solvers"] if (path / SUMMARY).is_file() else {}
        recorded = scored.get(label, {}).get("sigma_trusted")
        if stored["prior"]["model"] in EXACT_MODELS if recorded is None else recorded == 0:
            entry["hyperparameters"]["sigma_trusted"] = 0.0
            stored["command"]["solvers"][label]["settings"]["sigma_trusted"] = 0.0


def _from_format_1(old: Json) -> Json:
    identity = old["identity"]
    # With the task `custom` the prior may be of any domain, and only its data settings tell which.
    by_setting = [name for key, name in (("window", "ct"), ("trim", "mri")) if key in identity["data"]]
    return old | {
        "cases": identity["cases"],
        "case_counts": [identity["cases"]],
        "domain": by_setting[0] if by_setting else identity["task"]["modality"],
        "device": "unrecorded",
        "command": old["prior"] and _command_of_format_1(old),
    }


def _command_of_format_1(old: Json) -> Json:
    """Format 1 names its inputs as they were typed, but neither an operator nor a user's solver."""
    identity, prior = old["identity"], old["prior"]["source"]
    is_external = old["prior"]["model"] == "external"
    if is_external and prior.strip("<>").isidentifier() and not Path(prior).exists():  # a function's name
        prior = PYTHON_OBJECT
    data = old["data"].removeprefix("samples of the prior").removeprefix(WITH_PHYSICS_OF)
    is_built_in = not data or (data.startswith("built-in ") and data.endswith("(synthetic)"))
    is_measurement = old["case_list"][0]["name"] == "measurement 0"
    return {
        "folder": ".",
        "preset": None,
        "prior": None if prior == "built-in" else prior,
        "shape": identity["shape"] if is_external and (":" in prior or prior == PYTHON_OBJECT) else None,
        "data": None if is_built_in or is_measurement else data,
        "measurement": data if is_measurement else None,
        "operator": PYTHON_OBJECT if identity["own_operator"] else None,
        "solvers": {
            label: {"solver": PYTHON_OBJECT, "settings": {}}
            if entry["family"] == "custom"
            else {"solver": entry["solver"], "settings": entry["hyperparameters"]}
            for label, entry in old["solvers"].items()
        },
    }


def exists(address: str) -> bool:
    """Tell whether the file of a path or an import path exists."""
    return os.path.exists(address.rpartition(":")[0] if is_import_path(address) else address)  # noqa: PTH110


def address_of(given: Any) -> str | None:
    """Return how a manifest names an input, so that it can be found again from any folder."""
    if isinstance(given, str | os.PathLike):
        return absolute(str(os.fspath(given)))
    return None if given is None else PYTHON_OBJECT


def stored_form(value: Any) -> Any:
    """Return how a manifest holds the value of an option."""
    if isinstance(value, os.PathLike) or is_import_path(value):
        return address_of(value)
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return PYTHON_OBJECT
