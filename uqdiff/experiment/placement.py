"""An evaluation's identity, and the folder that its run goes to."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from uqdiff import rng
from uqdiff.experiment.inputs import Inputs, Selection
from uqdiff.options import RELEASED_PRESETS, EvaluateOptions
from uqdiff.runs.identity import Identity
from uqdiff.runs.manifest import FINGERPRINTS, is_run, stored_form
from uqdiff.runs.store import Store
from uqdiff.solvers import solver_class
from uqdiff.solvers.base import Solver
from uqdiff.support.declaring import Kept, declared
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest
from uqdiff.support.fingerprint import behaviours
from uqdiff.support.settings import identifying

log = logging.getLogger(__name__)


class Placement:
    """`known` holds every solver that the command defines, and `running` the labels of those that it runs."""

    def __init__(self, inputs: Inputs, known: dict[str, Solver], running: list[str]) -> None:
        self._inputs, self._plan = inputs, inputs.plan
        options, task, prior, operator = inputs.plan.options, inputs.plan.task, inputs.prior, inputs.operator
        self._settings: dict[str, Any] = {
            "task": {"name": task.name, "modality": task.domain.name, **identifying(inputs.task_settings)},
            "own_operator": operator is not None,
            "seed": options.seed,
            "shape": list(prior.shape),
            "precision": options.precision,
            "data": identifying(prior.domain),
            "prior_hash": prior.origin.hash,
            "rng_revision": rng.REVISION,
        }
        # At its default an option is left out, so that a new one changes the name of no earlier run.
        for name, declaration in declared(EvaluateOptions, Kept.IDENTITY).items():
            if (value := getattr(options, name)) != declaration.default:
                self._settings[name] = stored_form(value)
        states = {"prior": prior.origin.fingerprint, "operator": inputs.operator_state}
        if any(states.values()):
            self._settings[FINGERPRINTS] = states
        self._probed = operator and behaviours(operator.forward, operator.shape)[0]
        choices = self._plan.choices
        self._entries = {
            label: {"solver": choices[label].name} | known[label].describe() for label in running
        }
        # Solvers at their presets stay out of a folder's name, so that they all join the same run.
        released = {name: old for old, name in RELEASED_PRESETS.items()}
        preset = released.get(options.preset, options.preset)
        self._changed = {"": preset} | {
            label: known[label].describe()
            for label, choice in choices.items()
            if label in known
            and not (choice.built_in and known[label] == solver_class(choice.name)(**choice.preset))
        }

    def identity(self, selection: Selection) -> Identity:
        listed, hashes = selection.described

        def data_hash(count: int) -> str:
            return digest(hashes[:count], [case.boxes for case in listed[:count]], self._probed)

        return Identity(self._settings, data_hash, self._entries)

    def default_folder(self) -> tuple[Path, Selection]:
        """Return the folder that these settings name, and the slices that its run holds.

        A run of fewer cases is grown if that gives the very cases that a new run would have.
        """
        fresh, reasons = self._inputs.selection, []
        own, identity = self._name(fresh, self._inputs.count), self.identity(fresh)
        for store in self._neighbours(own):
            if selection := self._slices_if_ours(store):
                if not (reason := self._why_not(store, selection)):
                    return store.path, selection
                reasons.append(reason)
            elif not identity.conflicts(store) and (doubts := identity.doubts(store)):
                reasons.append(
                    f"the code or state of {' and '.join(doubts)} is not the same as in {store.path}"
                )
        folder = own.with_name(f"{own.name}-{digest(self._entries)[:8]}") if reasons and is_run(own) else own
        if reasons and not is_run(folder):
            log.info("Starting a new run, because %s.", reasons[0])
        return folder, fresh

    def _name(self, selection: Selection, count: int) -> Path:
        settings = digest(self.identity(selection).of_run(count), self._changed)
        return Path("runs", f"{self._plan.task.name}-{settings[:8]}")

    def _slices_if_ours(self, store: Store) -> Selection | None:
        """Return the slices for `store` if this command started it, perhaps with fewer cases."""
        inputs, counts = self._inputs, store.manifest.case_counts
        if counts[0] > inputs.count or any(
            store.manifest.identity.get(k) != v for k, v in self._settings.items()
        ):
            return None
        try:
            selection = inputs.selection if counts == [inputs.count] else inputs.select(counts)
        except UqdiffError:  # it holds more cases than this data has
            return None
        return selection if store.path == self._name(selection, counts[0]) else None

    def _why_not(self, store: Store, selection: Selection) -> str | None:
        """Return the reason why the command cannot go on with `store`, or None if it can."""
        count = self._inputs.count
        if conflicts := self.identity(selection).conflicts(store):
            return f"{store.path} has other settings ({conflicts[0]})"
        if selection.described[0][:count] != self._inputs.selection.described[0]:
            return f"{count} cases take other slices than {store.path} has; --out would add to it"
        if count > store.manifest.case_counts[0] and not self._entries.keys() >= set(store.labels):
            return (
                f"more cases would leave the other solvers of {store.path} unfinished; --out would add to it"
            )
        return None

    def _neighbours(self, own: Path) -> list[Store]:
        """List the task's runs in runs/: first `own`, then those with the most cases."""
        stores = []
        for path in sorted(own.parent.glob(f"{self._plan.task.name}-*")):
            with suppress(UqdiffError):  # if `own` is damaged, opening it for writing will say so
                stores.append(Store(path))
        return sorted(stores, key=lambda store: (store.path != own, -store.manifest.identity["cases"]))
