"""A saved W&B workspace for comparing evaluations. Each panel names keys that an evaluation logs."""

import logging
from typing import Any

from uqdiff.reporting.wandb import client, project
from uqdiff.support.errors import UqdiffError

log = logging.getLogger(__name__)

_BARS = {
    "variance_ratio": "Variance over the true variance (1 is right)",
    "spread_over_error": "Variance over the squared error (1 is right)",
    "crps": "CRPS (lower is better)",
    "psnr_mean": "PSNR of a draw (dB)",
}
_MAP_CASES = 2


def build_workspace(entity: str) -> Any:
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as views
    except ImportError:
        raise UqdiffError("This needs one more package: pip install wandb-workspaces") from None

    def scatter(title: str, key: str) -> Any:
        x, y = panels.SummaryMetric(key), panels.SummaryMetric("psnr_mean")
        return panels.ScatterPlot(title=title, x=x, y=y, log_x=True)

    sections = {
        "Leaderboard": [
            panels.WeavePanelSummaryTable(table_name="results"),
            *(
                panels.BarPlot(title=title, metrics=[key], max_runs_to_show=100)
                for key, title in _BARS.items()
            ),
        ],
        "Accuracy against uncertainty": [
            scatter("PSNR against pixel variance", "pixel_variance"),
            scatter("PSNR against variance over the squared error", "spread_over_error"),
        ],
        "Variance maps": [
            panels.MediaBrowser(media_keys=[f"variance_map/case{case}"], num_columns=6, gallery_axis="run")
            for case in range(_MAP_CASES)
        ],
    }
    return views.Workspace(
        name="uqdiff",
        entity=entity,
        project=project(),
        sections=[views.Section(name=name, panels=own, is_open=True) for name, own in sections.items()],
        runset_settings=views.RunsetSettings(filters="JobType = 'evaluate'"),
    )


def save_workspace(entity: str) -> None:
    wandb = client()
    workspace = build_workspace(entity)
    if not wandb.login(prompt=False, verify=False):
        raise UqdiffError("A workspace is saved on the W&B service. Log in first: wandb login")
    try:
        log.info("The workspace is at %s", workspace.save().url)
    except Exception as error:  # the client raises many kinds
        raise UqdiffError(f"W&B did not save the workspace: {error}") from None
