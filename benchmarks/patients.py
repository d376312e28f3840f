"""Every solver on real CT, one slice for each patient, with paired intervals of the CRPS.

    python -m benchmarks.patients PRIOR DATA [--cases 37] [--out runs/patients]

Each solver has its own run, since the number of draws differs. The CRPS is unbiased for any number of them.
"""

import argparse
from pathlib import Path

import uqdiff
from benchmarks.common import prepare
from uqdiff.metrics.significance import compare
from uqdiff.runs.store import Store

# Each solver's draws, and whichever of its presets has the better CRPS on the validation patient.
ENTRANTS = {
    "mmps": (4, "psnr"),
    "diffpir": (4, "psnr"),
    "kinetic": (4, "psnr"),
    "daps": (2, "posterior"),
    "ddrm": (2, "posterior"),
    "ddnm": (2, "posterior"),
    "fps": (2, "posterior"),
    "mcgdiff": (2, "posterior"),
    "pnpdm": (2, "psnr"),
    "pigdm": (2, "psnr"),
    "dps": (2, "psnr"),
    "reddiff": (2, "psnr"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prior")
    parser.add_argument("data")
    parser.add_argument("--cases", type=int, default=37)
    parser.add_argument("--out", type=Path, default=Path("runs", "patients"))
    options = parser.parse_args()
    common = {"task": "ct", "prior": options.prior, "data": options.data, "cases": options.cases}
    entries = {}
    for name, (draws, preset) in ENTRANTS.items():
        run = uqdiff.evaluate(**common, solver=name, draws=draws, preset=preset, out=options.out / name)
        entries[name] = run.summary["solvers"][name]
    entries = dict(sorted(entries.items(), key=lambda item: item[1]["crps"]))
    by_case = {name: [case.get("crps") for case in entry["per_case"]] for name, entry in entries.items()}
    best = next(iter(entries))
    gaps = {pair.second: pair for pair in compare(by_case, Store(run.path).patients) if pair.first == best}
    print("| Solver | Preset | Passes | K | PSNR | Spread / error | χ²/m | CRPS × 1000 | Above the best |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, entry in entries.items():
        cells = [entry["title"], ENTRANTS[name][1], entry["network_passes"], entry["draws"]]
        cells += [f"{entry['psnr_mean']:.1f}", f"{entry['spread_over_error']:.2f}", f"{entry['misfit']:.2f}"]
        gap = gaps.get(name)
        ends = [-1000 * value for value in (gap.difference, gap.high, gap.low)] if gap else []
        cells += [f"{1000 * entry['crps']:.2f}", "{:.2f} [{:.2f}, {:.2f}]".format(*ends) if gap else ""]
        print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    prepare()
    main()
