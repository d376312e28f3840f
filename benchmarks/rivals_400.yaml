# From 30 trials each of `uqdiff tune --suite quick --exam gaussian,sparse,lesions --passes 400 --cases 2 --draws 40`.
# `uqdiff benchmark --config benchmarks/rivals_400.yaml --exam sparse` gives the distances in docs/results.md.
solvers:
  mmps: {steps: 100, cg_steps: 3, sigma_max: 49.0, precondition: true, typical_variance: 0.84, sigma_min: 0.00025}
  daps: {steps: 400, ode_steps: 1, tau: 1.1, relative: true, sigma_max: 3.0, sigma_min: 0.011}
  diffpir: {steps: 400, lam: 4.1, zeta: 0.72}
