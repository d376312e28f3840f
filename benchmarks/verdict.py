"""How often the quick suite's verdict is right, over many seeds, and which statistic catches which fault.

    python -m benchmarks.verdict [--seeds 100] [--solver-seeds 100]

The sparse exam's draws come from a second set of chains, so that the first is not compared with itself.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor

from benchmarks.controls import CONTROLS, Parts
from uqdiff import configs
from uqdiff.experiment.inputs import Inputs
from uqdiff.experiment.plan import plan_evaluation, solver_presets
from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.target import Target
from uqdiff.metrics.verdict.evidence import evidence_of
from uqdiff.metrics.verdict.judge import Judgement, all_match, judge
from uqdiff.options import EvaluateOptions
from uqdiff.references.base import seed_of
from uqdiff.references.sparse import Chains, SparsePosterior
from uqdiff.rng import Rng
from uqdiff.sampling import Row
from uqdiff.solvers import MMPS, DiffPIR, Exact, PnPDM, Solver
from uqdiff.support.declaring import gather

TUNED = solver_presets("ct", "psnr")
SOLVERS = {
    "PnP-DM, rho_min=0.025": PnPDM(**TUNED["pnpdm"] | {"rho_min": 0.025}),
    "DiffPIR, zeta=0.4": DiffPIR(**TUNED["diffpir"] | {"zeta": 0.4}),
    "MMPS, sigma_min=0.01": MMPS(**TUNED["mmps"] | {"steps": 24, "cg_steps": 4, "sigma_min": 0.01}),
}
_second_chains: dict[int, Chains] = {}


def drawn(inputs: Inputs, target: Target, solver: Solver, count: int) -> Tensor:
    assert target.case.observation
    rows = [Row(target.case.observation, target.case.index, draw) for draw in range(count)]
    return inputs.sampler.draw(solver, rows)["samples"].double()


def reference_draws(inputs: Inputs, target: Target, count: int) -> Tensor:
    assert target.case.observation
    problem = inputs.sampler.problem([target.case.observation])
    if not isinstance(reference := problem.reference, SparsePosterior):
        return drawn(inputs, target, Exact(), count)
    if (key := seed_of(problem.y[0])) not in _second_chains:
        _second_chains[key] = reference.run_chains(problem.y[0], seed=key + 1)
    states = _second_chains[key].states
    rng = Rng(inputs.plan.options.seed, [(target.case.index, draw) for draw in range(count)])
    x = reference.given_states(problem.y.expand(count, -1), states[torch.randint(len(states), [count])], rng)
    return inputs.prior.domain.to_data(x).double()


def judged(sets: list[Tensor], targets: list[Target]) -> Judgement:
    evidence = [evidence_of(Ensemble([x].copy, target)) for x, target in zip(sets, targets, strict=True)]
    assert all(evidence), "a reference has not converged"
    return judge({number: case for number, case in enumerate(evidence) if case})


def sit(part: dict[str, object], seed: int, with_solvers: bool) -> Iterator[tuple[str, Judgement]]:
    """Judge every control on one part of an exam."""
    torch.manual_seed(seed)
    inputs = Inputs(plan_evaluation(gather(EvaluateOptions, {"seed": seed, "set": part})))
    targets, count = [*map(inputs.target, inputs.cases(inputs.selection))], inputs.plan.options.draws
    parts = [Parts(*reference_draws(inputs, t, 3 * count).split(count), t) for t in targets]  # type: ignore[call-arg]
    for name, control in CONTROLS.items():
        yield name, judged([control(one) for one in parts], targets)
    for name, solver in SOLVERS.items() if with_solvers else ():
        yield name, judged([drawn(inputs, target, solver, count) for target in targets], targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument(
        "--solver-seeds", type=int, default=100, help="for real solvers, on the Gaussian exam"
    )
    options = parser.parse_args()
    for exam, parts in configs.load("suites", "quick").items():
        outcomes: dict[str, Counter[bool | None]] = defaultdict(Counter)
        caught: dict[str, Counter[str]] = defaultdict(Counter)
        for seed in range(options.seeds):
            with_solvers = exam == "gaussian" and seed < options.solver_seeds
            sat = [dict(sit(part, seed, with_solvers)) for part in parts.values()]
            for name in sat[0]:
                outcomes[name][all_match(one[name].matches for one in sat)] += 1
                caught[name].update({c.kind for one in sat for c in one[name].checks if c.low > 1})
        print(f"\n{exam}: matches, cannot tell, differs; the statistics that catch it in 90% of the seeds")
        for name, counts in outcomes.items():
            kinds = [kind for kind, count in caught[name].most_common() if count >= 0.9 * counts.total()]
            print(
                f"  {name}: {counts[True]}, {counts[None]}, {counts[False]}; {', '.join(kinds)}", flush=True
            )


if __name__ == "__main__":
    main()
