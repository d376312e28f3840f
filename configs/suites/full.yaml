# The quick suite, the built-in mixtures at 64 px under each kind of scan, and small pictures in colour.
includes: quick
ct_64:
  ct_64: {task: ct, prior: mixture, task.truth: prior, cases: 4, draws: 100}
mri:
  mri: {task: mri_x4, prior: mixture, task.truth: prior, cases: 4, draws: 100}
scatter:
  scatter: {task: scatter_180, prior: mixture, task.truth: prior, cases: 4, draws: 100}
inpaint:
  inpaint: {task: inpaint, prior: mixture, prior.shape: [3, 24, 24], task.truth: prior, cases: 4, draws: 100}
deblur:
  deblur: {task: deblur, prior: mixture, prior.shape: [3, 24, 24], task.truth: prior, cases: 4, draws: 100}
superres:
  superres: {task: superres, prior: mixture, prior.shape: [3, 24, 24], task.truth: prior, cases: 4, draws: 100}
