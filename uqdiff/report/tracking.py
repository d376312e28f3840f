"""Logging to W&B, which never prompts and never stops a run."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

log = logging.getLogger(__name__)

Mode = Literal["online", "offline", "disabled"]
Rows = Sequence[Mapping[str, Any]]
_INIT_TIMEOUT_S = 20


def effective(mode: Mode | None) -> str | None:
    return mode or os.environ.get("WANDB_MODE")


def project() -> str:
    return os.environ.get("WANDB_PROJECT", "uqdiff")


class Tracker:
    """One W&B run. After a failure it warns once and does nothing more.

    `mode` None means WANDB_MODE if that is set, else online where the user is logged in.
    `run` goes to `wandb.init`; with a stable `id`, a resumed command continues its W&B run.
    """

    def __init__(self, mode: Mode | None, folder: Path, **run: Any) -> None:
        self._mode = effective(mode)
        self._folder, self._options = folder, run
        self.run: Any = None
        self.failed = False

    def start(self) -> None:
        if self._mode == "disabled":
            return
        with self.guard():
            import wandb

            if self._mode in (None, "online"):
                try:
                    if wandb.login(prompt=False, verify=False):
                        self.run = self._init("online")
                    elif self._mode == "online":
                        log.warning("You are not logged in to W&B (`wandb login`), so it logs offline.")
                except wandb.Error as error:
                    log.warning("W&B cannot be reached (%s), so it logs offline.", error)
            self.run = self.run or self._init("offline")

    def log(
        self,
        values: Mapping[str, Any],
        images: Mapping[str, Path] | None = None,
        tables: Mapping[str, Rows] | None = None,
        commit: bool = True,
    ) -> None:
        """Log one row. Without `commit`, its entries join the next row."""
        if self.run is None:
            return
        with self.guard():
            import wandb

            entry = {key: value for key, value in values.items() if value is not None}
            entry |= {key: wandb.Image(str(path)) for key, path in (images or {}).items()}
            for key, rows in (tables or {}).items():
                entry[key] = wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
            self.run.log(entry, commit=commit)

    def finish(self) -> None:
        run, self.run = self.run, None
        if run is not None:
            with self.guard():
                run.finish()

    def _init(self, mode: Mode) -> Any:
        import wandb

        run = wandb.init(
            project=project(),
            dir=os.environ.get("WANDB_DIR", self._folder.absolute()),  # its service has its own cwd
            mode=mode,
            resume="allow" if mode == "online" else None,
            reinit="create_new",  # a run that the caller has open stays open
            settings=wandb.Settings(silent=True, console="off", init_timeout=_INIT_TIMEOUT_S),
            **self._options,
        )
        for group in ("train/*", "val/*"):
            run.define_metric(group, step_metric="step")
        return run

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Turn any failure in the block into one warning."""
        try:
            yield
        except Exception as error:
            log.warning("W&B logging failed and is switched off (%s). Results on disk are whole.", error)
            self.run, self.failed = None, True
