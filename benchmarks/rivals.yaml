# The rows of the leaderboard that are at no preset. `uqdiff benchmark --config` takes this file.
solvers:
  # From 30 trials of `uqdiff tune --suite quick --exam gaussian,sparse,lesions --passes 400 --cases 2 --draws 40`.
  pnpdm-one-step: {solver: pnpdm, one_step: true, iterations: 400, rho_max: 3.0, rho_min: 0.0014, rho_decay: 0.98}
