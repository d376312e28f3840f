"""Decide whether stored draws may be reused. They are only if all that decided them is known to be the same.

A *conflict* is a setting that differs, and the user must resolve it. A *doubt* is code or state of the user's
that has changed or was never recorded, and the draws are made again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from uqdiff.runs.manifest import FINGERPRINTS
from uqdiff.runs.store import Store
from uqdiff.solvers.base import Family
from uqdiff.support.settings import differences


@dataclass(frozen=True)
class Identity:
    settings: dict[str, Any]  # all that decides a draw, apart from the cases and the solver
    data_hash: Callable[[int], str]  # of the first so many cases
    solvers: dict[str, dict[str, Any]]  # each one's entry in the manifest, by label

    def of_run(self, cases: int) -> dict[str, Any]:
        """Return what the manifest of a run with so many cases stores. Default folders are named after it."""
        return self.settings | {"cases": cases, "data_hash": self.data_hash(cases)}

    def conflicts(self, store: Store) -> list[str]:
        """Describe each setting in which the stored run differs."""
        ignored, stored = {FINGERPRINTS: None}, store.manifest.identity
        found = differences(stored | ignored, self.of_run(stored["cases"]) | ignored)
        for label, (old, new) in self._with_draws(store).items():
            if old["family"] == new["family"] == Family.CUSTOM:
                # Some values are recorded by their type's name alone. The fingerprint decides about those.
                before, now = old["hyperparameters"], new["hyperparameters"]
                known = [key for key in before if key in now and not isinstance(before[key], str)]
                old, new = ({"hyperparameters": {key: own[key] for key in known}} for own in (before, now))
            found += differences(old, new, f"solvers.{label}")
        return found

    def doubts(self, store: Store) -> list[str]:
        """Name everything whose code or state is in doubt."""
        return self.doubts_about_all(store) + self.doubted_solvers(store)

    def doubts_about_all(self, store: Store) -> list[str]:
        """Name the prior and the operator, if their code or state is not known to be the stored run's."""
        old, new = store.manifest.fingerprints, self.settings.get(FINGERPRINTS, {})
        return [f"the {name}" for name in {**old, **new} if old.get(name) != new.get(name)]

    def doubted_solvers(self, store: Store) -> list[str]:
        """List the solvers whose code or state is not known to be that of their stored draws."""
        pairs = self._with_draws(store).items()
        return [label for label, (old, new) in pairs if old["revision"] != new["revision"]]

    def _with_draws(self, store: Store) -> dict[str, tuple[dict[str, Any], dict[str, Any]]]:
        stored = store.manifest.solvers
        return {
            label: (stored[label], entry)
            for label, entry in self.solvers.items()
            if label in stored and not store.chunks(label).empty
        }
