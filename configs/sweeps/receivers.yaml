over: {task.receivers: [60, 120, 180, 360]}
defaults: {task: scatter_360}
