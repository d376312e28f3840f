# How many photons does a lesion need, in each bin of 61 fan-beam views? Add --prior chest and --data.
over: {task.photons: [1000, 10000, 100000]}
defaults: {task: ct_low_dose, task.views: 61, task.lesion_mm: [4, 6, 10, 16, 25], solver: mmps, draws: 4}
