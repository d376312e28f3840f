# How many views does a lesion need? Add --prior chest and --data.
over: {task.views: [10, 20, 40, 60]}
defaults: {task: ct_lesions, solver: mmps, draws: 4}
