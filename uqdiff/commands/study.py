"""The whole study: train what is missing, run what is missing, and report."""

import logging
import shutil
from pathlib import Path

from uqdiff.commands.estimate import Cost, estimate
from uqdiff.commands.evaluate import run_evaluation
from uqdiff.commands.report import run_report
from uqdiff.commands.study_options import StudyPlan
from uqdiff.commands.sweep import run_sweep
from uqdiff.commands.train import run_training
from uqdiff.lightning.cluster import joined
from uqdiff.support.errors import UqdiffError

log = logging.getLogger(__name__)


def run_study(plan: StudyPlan) -> Path:
    with joined(plan.options.device) as team:
        with team.leader_first():
            needed = _announce(plan) if team.leads else 0
        if plan.options.dry_run:
            return plan.out
        with team.claim(plan.out):
            if needed > (free := shutil.disk_usage(plan.out if team.leads else ".").free):
                raise UqdiffError(f"{plan.out} has only {free / 1e9:.1f} GB free. Put --out elsewhere.")
            for prior in plan.priors.values():
                log.info("\nThe prior for %s", prior.domain.name)
                run_training(prior)
                team.wait()
            runs = []
            for run in plan.runs:
                log.info("\nThe task %s", run.task.name)
                runs.append(run_evaluation(run).path)
            for sweep in plan.sweeps:
                run_sweep(sweep)
            if team.leads:
                run_report(runs, plan.out / "report")
    return plan.out


def _announce(plan: StudyPlan) -> float:
    """Print the estimate, and return its bytes."""
    costs = [cost for cost in estimate(plan) if cost.seconds]
    total = Cost("in all", sum(cost.seconds for cost in costs), sum(cost.size for cost in costs))
    log.info("A rough estimate of the time and the disk that are left, without the data's cache:")
    width = max(len(cost.name) for cost in (*costs, total))
    for cost in (*costs, total):
        log.info("  %s  %10s  %6.2f GB", cost.name.ljust(width), _duration(cost.seconds), cost.size / 1e9)
    return total.size


def _duration(seconds: float) -> str:
    unit, length = ("days", 86400) if seconds > 2e5 else ("h", 3600) if seconds > 7200 else ("min", 60)
    return f"{seconds / length:.1f} {unit}"
