# The quick suite, and the built-in mixtures at 64 px under each kind of measurement.
includes: quick
ct_64:
  ct_64: {task: ct, prior: mixture, task.truth: prior, cases: 4, draws: 100}
mri:
  mri: {task: mri_x4, prior: mixture, task.truth: prior, cases: 4, draws: 100}
scatter:
  scatter: {task: scatter_180, prior: mixture, task.truth: prior, cases: 4, draws: 100}
